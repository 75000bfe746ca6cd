// Kernel choice for the Softmax family: pure functions of the problem and the device's traits.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cuda/device.hpp"
#include "cuda/tiling.hpp"
#include "softmax/problems.hpp"

namespace warpfuse::cuda {

enum class Direction : bool { forward, backward };

/// Packed kernels index at most this many dimensions of rows.
inline constexpr int kPackedRowRank = 5;
/// A thread that holds this many packs has no room for a bias, its gradient, or to shift x into
/// place. Its team is a whole block.
inline constexpr int kManyPacks = 8;
/// Of packs, or of single elements.
inline constexpr int kMostHeld = 32;

/// Every count of packs up to this one has a kernel that can do everything.
constexpr int few_packs(Direction direction) { return direction == Direction::forward ? 5 : 4; }

/// Up to this length one thread takes a row that does not fill its packs.
constexpr int tiny_row(DType stored) { return stored == DType::f64 ? 8 : 16; }

/// Whether there is a kernel whose threads each hold `batch` of a row. A width of 1 takes any
/// layout.
constexpr bool has_kernel(Direction direction, DType stored, Batch batch) {
  const int room = direction == Direction::forward ? 2 : 1;
  if (batch.width == 1) {
    const int most = room * (stored == DType::f64 ? 8 : 16);
    // An idle register costs a double's exponential, so there the counts lie closer.
    const bool is_between = stored == DType::f64 && direction == Direction::forward &&
                            batch.packs <= 12 && batch.packs % 2 == 0;
    return batch.packs >= 4 && batch.packs <= most &&
           (is_between || (batch.packs & (batch.packs - 1)) == 0);
  }
  if (stored == DType::f64) return false;
  return batch.packs <= few_packs(direction) || batch.packs == kManyPacks ||
         (batch.packs == 2 * kManyPacks && stored == DType::f32 && direction == Direction::forward);
}

/// The blocks on each multiprocessor that a kernel's registers must allow.
constexpr int resident_blocks(Direction direction, Batch batch) {
  const bool forward = direction == Direction::forward;
  if (batch.width == 1)
    return batch.packs <= 4 ? (forward ? 4 : 3) : (forward && batch.packs <= 8 ? 3 : 2);
  if (!forward) return std::max(5 - batch.packs, 2);
  return batch.size() <= 16 ? 4 : batch.size() <= 40 ? 3 : 2;
}

/// How a team of threads shares out a row.
struct RowPlan {
  /// What each thread holds.
  Batch batch;
  Teams teams;
  /// Blocks that share each row.
  std::int64_t pieces = 1;
  /// The pieces of a row form a cluster. Otherwise one kernel sums them up, and a second reads
  /// them again.
  bool cluster = false;
  /// Rows that a team should work through, if there are enough and it sums none.
  int steps = 1;
  /// Too few bytes would be in flight unless threads also ask for their next row.
  bool prefetch = false;

  [[nodiscard]] bool packed() const { return batch.width > 1; }
  [[nodiscard]] bool reads_twice() const { return pieces > 1 && !cluster; }
};

/// Which rows each team works through. Each position of `kept` has `splits` teams, of which the
/// i-th takes every splits-th position of `walked` from the i-th on. The frame is aligned alike in
/// all of a team's rows.
struct Walks {
  Loop kept;
  Loop walked;
  std::int64_t splits = 1;
  /// Teams are numbered through this many positions of `kept` before the next split.
  std::int64_t run = 1;

  [[nodiscard]] std::int64_t teams() const { return round_up(iteration_count(kept), run) * splits; }
  [[nodiscard]] std::int64_t steps() const { return ceil_div(iteration_count(walked), splits); }
};

struct SoftmaxPlan {
  RowPlan rows;
  Walks walks;
  /// The teams' shares of a bias's gradient go to scratch, and are added up afterwards.
  bool through_scratch = false;

  /// Of teams that share a block.
  [[nodiscard]] std::int64_t groups() const {
    return ceil_div(walks.teams(), rows.teams.per_block());
  }
};

/// The operand whose alignment cuts the packs. Its strides are in slot 0.
inline const Operand& frame_of(const softmax_family::Backward& problem) {
  return problem.grad_x.data != nullptr ? problem.grad_x : problem.grad;
}

/// Whether the problem is for the kernels of staged.cu, which need no other plan.
bool stages_rows(const softmax_family::Forward& problem, DeviceTraits device);
bool stages_rows(const softmax_family::Backward& problem, DeviceTraits device);

SoftmaxPlan plan_forward(const softmax_family::Forward& problem, DeviceTraits device);
SoftmaxPlan plan_backward(const softmax_family::Backward& problem, DeviceTraits device);

/// Whether a packed kernel can read this mask, or this bias, beside rows of `stored`.
bool packs_mask(const Operand& mask, std::int64_t stride, DType stored);
bool packs_bias(const Operand& bias, std::int64_t stride);
/// Whether a packed kernel could take the problem, given a mask and biases that it can read.
bool packs_rows(const softmax_family::Forward& problem);
bool packs_rows(const softmax_family::Backward& problem);

}  // namespace warpfuse::cuda
