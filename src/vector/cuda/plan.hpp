// Kernel choice for the Vector family: pure functions of the problem and the device's traits.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "core/promotion.hpp"
#include "cuda/device.hpp"
#include "cuda/leads.hpp"
#include "cuda/tiling.hpp"
#include "vector/problems.hpp"

namespace warpfuse::cuda {

/// Packed kernels exist for a dtype's own arithmetic, and for sums of singles in double.
constexpr bool has_packed_kernel(DType stored, DType compute, bool sums) {
  const DType own = compute_dtype(sums ? sum_dtype(stored) : stored);
  return compute == own ||
         (sums && real_dtype(stored) == DType::f32 && compute == wide_dtype(stored));
}

/// 64 bytes a thread and operand: enough in flight to cover the memory's latency at half occupancy.
constexpr Batch packed_batch(DType stored) { return {pack_width(stored), 4}; }
constexpr Batch strided_batch(DType compute) { return {1, 64 / itemsize(compute)}; }

/// How many rows a thread of the short-row kernels takes.
constexpr Batch short_row_batch(DType compute) { return {1, 32 / itemsize(compute)}; }

bool has_short_rows(const vector::Reduction& problem);

struct ReductionPlan {
  bool packed;
  Leads leads;
  Teams teams;
  /// Of runs that are longer by `leads.most`.
  Tiling tiling;
  /// Blocks that share each row.
  int splits;
  /// The splits of a row form a cluster. Otherwise a second kernel merges them, from scratch.
  bool cluster;
  std::int64_t blocks;
  std::int64_t scratch_bytes;
};

/// `state_bytes` is the size of one row's partial result.
ReductionPlan plan_reduction(const vector::Reduction& problem, int state_bytes,
                             DeviceTraits device);

/// A node of the look-back tree has 2^kLookBackLog2 children. On an H100, 2^26 floats take 197 µs
/// with 32 and 191 µs with 128 or 256.
inline constexpr int kLookBackLog2 = 7;

/// What a packed scan writes.
constexpr DType packed_scan_result(DType stored, DType compute) {
  return itemsize(stored) == 2 ? stored : compute;
}

/// A tile's threads hold twice a walker's batch: they sit on it while they wait for their carry.
constexpr Batch scan_batch(int width, DType compute, bool tile) {
  const int bytes = tile && (width > 1 || compute == DType::c128) ? 128 : 64;
  return {width, bytes / itemsize(compute) / width};
}

struct ScanPlan {
  enum class Route : std::uint8_t {
    /// A block for each tile of a row; tiles pass their totals on within the launch.
    look_back,
    /// The same, but a reduction totals the tiles first. It is for inputs that stay in the cache.
    totals_first,
    /// The same, but a row's tiles form a cluster. It is for a few short rows.
    cluster,
    /// A few lanes, or one, walk each row from end to end.
    walk,
    /// A thread takes several rows.
    short_rows,
    /// A block takes many short rows that lie end to end.
    dense_rows,
  };

  Route route;
  bool packed;
  Leads leads;
  /// Tiles in a row; or, for walkers, the segments that a long row is first cut into.
  std::int64_t pieces;
  std::int64_t piece_length;
  int lanes_log2;                ///< of a walker
  int prefetch_distance;         ///< in tiles
  std::int64_t look_back_nodes;  ///< for each row of tiles
  std::int64_t scratch_bytes;

  /// Whether a reduction comes first.
  [[nodiscard]] bool totals_pieces() const {
    return pieces > 1 && (route == Route::totals_first || route == Route::walk);
  }
};

ScanPlan plan_scan(const vector::Scan& problem, DeviceTraits device);

bool packs(const vector::Elementwise& problem);

/// For operands that step least along different dimensions. A block takes a tile of the first two
/// dimensions of `loop`, and turns the operands that go along the second in shared memory.
struct TurnedMap {
  Loop loop;                  ///< the result steps least along the first dimension
  unsigned turned_slots = 0;  ///< a bit for each
};

std::optional<TurnedMap> plan_turned(const vector::Elementwise& problem);

/// The same gather in the widest elements that its layout allows: whole rows move 16 bytes at a
/// time.
vector::Gather widened(vector::Gather problem);

}  // namespace warpfuse::cuda
