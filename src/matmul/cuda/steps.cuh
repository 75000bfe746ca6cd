// How a tensor-core kernel walks the depth.
#pragma once

#include "core/divisor.hpp"
#include "matmul/cuda/nest.cuh"

namespace warpfuse::matmul_family {

/// The steps of every term of `summed`, laid end to end and dealt out evenly to the splits, of
/// which there are no more than steps.
struct DepthSteps {
  DepthSteps(const Product& product, int step_depth, std::int64_t splits)
      : depth(static_cast<int>(product.depth.size)) {
    const std::int64_t steps_per_term = ceil_div(depth, step_depth);
    const std::int64_t steps = steps_per_term * iteration_count(product.summed);
    per_split = static_cast<int>(steps / splits);
    longer_splits = static_cast<int>(steps % splits);
    per_term = SmallDivisor(static_cast<int>(steps_per_term));
  }

  __device__ __forceinline__ int first(int split) const {
    return split * per_split + min(split, longer_splits);
  }
  __device__ __forceinline__ int count(int split) const {
    return per_split + (split < longer_splits);
  }

  struct Place {
    Steps term;
    int k;
  };

  template <int StepDepth>
  __device__ __forceinline__ Place locate(const Nest& nest, int step) const {
    if (__builtin_expect(!nest.has_terms(), 1)) return {{}, step * StepDepth};
    const auto [term, within] = per_term.divide(step);
    return {nest.to_term(term), within * StepDepth};
  }

  int depth;
  int per_split;
  int longer_splits;
  SmallDivisor per_term;
};

}  // namespace warpfuse::matmul_family
