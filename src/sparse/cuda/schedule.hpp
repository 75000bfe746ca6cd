// Chooses each kernel's shares and grid from sizes alone, so every card adds in the same order.
#pragma once

#include <cstdint>
#include <optional>

#include "cuda/tiling.hpp"
#include "sparse/cuda/staging.hpp"
#include "sparse/problems.hpp"

namespace warpfuse::sparse_family {

/// A thread of a product by rows reads a *group* of this many neighbouring entries.
inline constexpr int kGroup = 8;
inline constexpr int kMostSharesPerBlock = 8;

/// A team that walks a share has this many rows of x in flight.
inline constexpr int kGathersAtOnce = 8;

/// A team of the matrix kernels reads entries this many at a time.
inline constexpr int kQuad = 4;

/// A *team* of neighbouring lanes spans one *slice* of a dense operand's columns.
struct Slicing {
  bool packed = false;  ///< a lane has 16 bytes, and not one element
  int lanes_log2 = 0;
  int width = 1;
  std::int64_t count = 1;
};

inline constexpr int kLargestTeam = 512;

/// In place of shares, a team of threads may take each row.
struct Teams {
  /// This many of its threads, or with a matrix its sets of lanes, take turns at the entries.
  int turns_log2 = 0;
  /// With a roster, a team is instead as large as leaves each thread this many entries.
  int entries_log2 = 0;
  /// With a matrix, a block has this many teams, and each takes `sweeps` rows.
  int in_block = 0;
  int sweeps = 1;
  std::int64_t blocks_per_panel = 0;

  [[nodiscard]] int block_rows() const { return in_block * sweeps; }
};

/// One block takes one *share* of the items (cuts.hpp), for one *panel*: a slice of one matrix of
/// the batch. A share leaves its *pieces* of split rows in scratch, and a second kernel joins them.
struct RowSchedule {
  /// The problem as the kernels get it, but for the addresses of what is staged.
  RowProduct product;
  Staging values;
  Staging x;
  /// From scratch, afterwards.
  Staging out;
  Slicing slices;
  int threads = cuda::kBlock;
  /// If given, there are no shares.
  std::optional<Teams> teams;
  int step = 0;  ///< items in a share
  std::int64_t shares = 0;
  int shares_per_block = 1;
  /// Whether a block prefetches its next share.
  bool looks_ahead = false;
  /// Whether the L1 cache should have all the memory that it can.
  bool wants_cache = false;
  int whole_rows = 0;  ///< see `boundary_at`
  bool joins = false;
  std::int64_t panels = 0;
  /// In one launch, which bounds the pieces.
  std::int64_t panels_at_once = 0;
  /// Whether a panel's blocks run together, or a share's.
  bool by_panels = false;
  /// If not 0, the values are multiplied by x where they lie, this many at a time, and the rows
  /// then gather those terms from the L2 cache.
  std::int64_t terms_at_once = 0;
  /// All of a small, dense x starts towards the L2 cache before the predecessor ends.
  int x_prefetch_bytes = 0;

  [[nodiscard]] std::int64_t blocks_per_panel() const { return ceil_div(shares, shares_per_block); }
  [[nodiscard]] std::int64_t cut_bytes() const;
  [[nodiscard]] std::int64_t piece_bytes() const;
  [[nodiscard]] std::int64_t term_bytes() const;
};

RowSchedule schedule(const RowProduct& problem);

/// Whether 32 bits hold every row and column, and every stride in bytes.
bool has_narrow_sizes(const Entries& entries, const Factors& factors);

/// And whether the columns and the order are stored in 32 bits or fewer.
bool is_narrow(const RowProduct& product);

/// A block of a kernel that walks entries in their own order takes at most this many for each
/// thread.
inline constexpr int kEntriesPerThread = 4;
inline constexpr int kTileEntries = kEntriesPerThread * cuda::kBlock;

struct ScatterSchedule {
  /// Its out is in scratch, and float32, if the caller's has 16 bits.
  ScatterProduct product;
  Staging x;
  Slicing slices;
  int tile_entries = kTileEntries;
  Copy rounding;
  std::int64_t sum_bytes = 0;
};

ScatterSchedule schedule(const ScatterProduct& problem);

struct SamplingSchedule {
  Sampling sampling;
  Staging u;
  Staging v;
  Slicing slices;
  int tile_entries = kTileEntries;
};

SamplingSchedule schedule(const Sampling& problem);

}  // namespace warpfuse::sparse_family
