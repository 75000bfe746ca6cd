#pragma once

#include "vector/cuda/reduce.cuh"

namespace warpfuse::cuda {

/// Indices rise through a batch, so within one the first best wins without comparing any.
template <class Order>
struct FindPeak {
  template <class Reader>
  struct Reducer {
    using Access = Reader;
    using State = vector::Peak<Order>;
    static constexpr Batch kBatch = kBatchOf<Access, typename Order::Value>;

    template <bool kWhole>
    static __device__ __forceinline__ void fold(State& state, const ReductionInputs& inputs) {
      typename Order::Value x[kBatch.size()];
      Access::template read<kWhole>(inputs[Reduction::kX], x, Order::worst());
      auto best = Order::key(x[0]);
      int winner = 0;
#pragma unroll
      for (int i = 1; i < kBatch.size(); ++i) {
        const auto key = Order::key(x[i]);
        const bool better = vector::beats(key, best);
        best = better ? key : best;
        winner = better ? i : winner;
      }
      const int position = winner / kBatch.width * inputs.share.step + winner % kBatch.width;
      state.merge(
          {best, inputs.offsets[Reduction::kIndex] + position * inputs.strides[Reduction::kIndex]});
    }
  };
};

}  // namespace warpfuse::cuda
