// The arrays that the kernels which are not products keep in scratch.
#pragma once

#include <algorithm>
#include <cstdint>

#include "sparse/cuda/schedule.hpp"
#include "sparse/problems.hpp"

namespace warpfuse::sparse_family {

struct InspectionScratch {
  std::int64_t blocks;  ///< each leaves a Tally
  std::int64_t row_buckets = 0;
  std::int64_t column_buckets = 0;

  explicit InspectionScratch(const Entries& entries);
  [[nodiscard]] std::int64_t tally_bytes() const { return blocks * std::int64_t{sizeof(Tally)}; }
  [[nodiscard]] std::int64_t bucket_bytes() const {
    return round_up(4 * (row_buckets + column_buckets), cuda::kPackBytes);
  }
};

/// Keys and positions, twice, and then `extra` arrays like them.
struct SortScratch {
  std::int64_t count;
  std::int64_t largest_key;
  int extra;

  [[nodiscard]] bool narrow() const { return std::max(count, largest_key) <= INT32_MAX; }
  [[nodiscard]] int key_bits() const { return std::max(ceil_log2(largest_key + 1), 1); }
  [[nodiscard]] std::int64_t bytes() const { return (4 + extra) * count * (narrow() ? 4 : 8); }
};

/// A transposed CSR pattern has an extra array, for each entry's row.
SortScratch sort_scratch_of(const Ordering& problem);

/// Each pattern of the batch sorts by place, and its padding last. Nothing if no sort is needed.
SortScratch sort_scratch_of(const Densifying& problem);

/// A block of `from_dense` takes this many elements for each thread.
inline constexpr int kElementsPerThread = 16;
inline constexpr int kTileElements = kElementsPerThread * cuda::kBlock;

/// For each matrix: the nonzeros before each tile, and before the end.
std::int64_t offsets_per_matrix(const Sparsifying& problem);

}  // namespace warpfuse::sparse_family
