// A product's batch and summed dimensions, as a kernel's parameter.
#pragma once

#include <cstdint>

#include "core/divisor.hpp"
#include "matmul/cuda/layout.hpp"

namespace warpfuse::matmul_family {

/// In elements.
struct Steps {
  std::int64_t out;
  std::int64_t a;
  std::int64_t b;
};

/// Unlike two Indexers, it keeps what a usual call reads on one or two lines of the constant cache.
class Nest {
 public:
  Nest(const Loop& batch, const Loop& summed)
      : batch_rank_(batch.size()), summed_rank_(summed.size()) {
    Axis* axis = axes_;
    for (const Loop* loop : {&batch, &summed}) {
      for (const Dim& dim : *loop) {
        *axis++ = {{dim.strides[kOut], dim.strides[kA], dim.strides[kB]}, Divisor(dim.size)};
      }
    }
  }

  [[nodiscard]] __device__ __forceinline__ bool has_terms() const { return summed_rank_ > 0; }

  [[nodiscard]] __device__ __forceinline__ Steps to_matrix(std::int64_t position) const {
    return locate(0, batch_rank_, position);
  }

  [[nodiscard]] __device__ __forceinline__ Steps to_term(std::int64_t position) const {
    return locate(batch_rank_, batch_rank_ + summed_rank_, position);
  }

 private:
  struct Axis {
    Steps strides;
    Divisor size;
  };

  __device__ __forceinline__ Steps locate(int first, int end, std::int64_t position) const {
    Steps steps{};
#pragma unroll 1
    for (int d = first; d < end; ++d) {
      std::int64_t index = position;
      if (d + 1 < end) {
        const auto [outer, inner] = axes_[d].size.divide(position);
        position = outer;
        index = inner;
      }
      steps.out += index * axes_[d].strides.out;
      steps.a += index * axes_[d].strides.a;
      steps.b += index * axes_[d].strides.b;
    }
    return steps;
  }

  int batch_rank_;
  int summed_rank_;
  Axis axes_[kMaxRank]{};
};

}  // namespace warpfuse::matmul_family
