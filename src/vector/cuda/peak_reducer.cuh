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
    static constexpr int kInputs = 1;

    struct Entrant {
      typename Order::Key key;
      unsigned number;
    };

    static __device__ __forceinline__ void fold(State& state, const ReductionInputs& inputs) {
      typename Order::Value x[kBatch.size()];
      Access::read(inputs[Reduction::kX], x, Order::worst());
      const Entrant best = fold_tree<kBatch.size()>(
          [&](unsigned i) {
            return Entrant{Order::key(x[i]), i};
          },
          [](Entrant a, Entrant b) {
            const bool later_wins = vector::beats(b.key, a.key);
            return Entrant{later_wins ? b.key : a.key, later_wins ? b.number : a.number};
          });
      const int position =
          best.number / kBatch.width * inputs.share.step + best.number % kBatch.width;
      state.merge({best.key, inputs.offsets[Reduction::kIndex] +
                                 position * inputs.strides[Reduction::kIndex]});
    }
  };
};

}  // namespace warpfuse::cuda
