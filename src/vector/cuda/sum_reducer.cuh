#pragma once

#include "vector/cuda/reducer.cuh"

namespace warpfuse::cuda {

template <class T, Reduction::Kind kKind, class Weight = Real<T>>
struct Sum {
  template <class Access>
  struct Reducer {
    using Value = T;
    using State = Accumulator<T>;
    static constexpr int kInputs = kKind == Reduction::Kind::sum   ? 1
                                   : kKind == Reduction::Kind::dot ? 2
                                                                   : 3;

    /// The terms are added as a tree in T; only their sum pays for the wide accumulator.
    static __device__ __forceinline__ void along(State& state, const ReductionInputs& inputs) {
      constexpr int kSize = kBatchOf<Access, T>.size();
      T terms[kSize];
      read_terms(inputs, terms);
      state.add(pairwise_sum<kSize>([&](int i) { return terms[i]; }));
    }

    template <int N>
    static __device__ __forceinline__ void across(State (&states)[N],
                                                  const ReductionInputs& inputs) {
      T terms[N];
      read_terms(inputs, terms);
#pragma unroll
      for (int i = 0; i < N; ++i) states[i].add(terms[i]);
    }

   private:
    template <int N>
    static __device__ __forceinline__ void read_terms(const ReductionInputs& inputs,
                                                      T (&terms)[N]) {
      [[maybe_unused]] T y[N];
      [[maybe_unused]] Weight w[N];
      Access::read(inputs[Reduction::kX], terms, T{});
      if constexpr (kInputs > 1) Access::read(inputs[Reduction::kY], y, T{});
      if constexpr (kInputs > 2)
        Access::Part::read(inputs[Reduction::kW], w, convert<Weight>(1.0F));
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if constexpr (kInputs > 1) terms[i] = terms[i] * y[i];
        if constexpr (kInputs > 2) terms[i] = terms[i] / w[i];
      }
    }
  };
};

}  // namespace warpfuse::cuda
