// From a matrix's number in a batch to its operands' offsets.
#pragma once

#include "core/indexer.hpp"

namespace warpfuse::sparse_family {

using BatchIndexer = Indexer<kMaxRank>;

/// The first matrix needs no arithmetic, and is usually the only one.
__device__ __forceinline__ Offsets offsets_of(const BatchIndexer& batch, std::int64_t matrix) {
  return matrix == 0 ? Offsets{} : batch(matrix);
}

}  // namespace warpfuse::sparse_family
