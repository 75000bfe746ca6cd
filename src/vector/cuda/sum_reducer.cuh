#pragma once

#include "vector/cuda/reduce.cuh"

namespace warpfuse::cuda {

/// A batch's terms are added as a tree in T; only its sum pays for the wide accumulator.
template <class T, Reduction::Kind kKind, class Weight = Real<T>>
struct Sum {
  template <class Reader>
  struct Reducer {
    using Access = Reader;
    using State = Accumulator<T>;
    static constexpr Batch kBatch = kBatchOf<Access, T>;
    static constexpr int kInputs = kKind == Reduction::Kind::sum   ? 1
                                   : kKind == Reduction::Kind::dot ? 2
                                                                   : 3;
    static constexpr int kSize = kBatch.size();

    static __device__ __forceinline__ void fold(State& state, const ReductionInputs& inputs) {
      T x[kSize];
      Access::read(inputs[Reduction::kX], x, T{});
      if constexpr (kInputs == 1) {
        state.add(pairwise_sum<kSize>([&](int i) { return x[i]; }));
      } else {
        T y[kSize];
        Access::read(inputs[Reduction::kY], y, T{});
        if constexpr (kInputs == 2) {
          state.add(pairwise_sum<kSize>([&](int i) { return x[i] * y[i]; }));
        } else {
          Weight w[kSize];
          Access::Part::read(inputs[Reduction::kW], w, convert<Weight>(1.0F));
          state.add(pairwise_sum<kSize>([&](int i) { return x[i] * y[i] / w[i]; }));
        }
      }
    }
  };
};

}  // namespace warpfuse::cuda
