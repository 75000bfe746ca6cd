#pragma once

#include "vector/cuda/reducer.cuh"

namespace warpfuse::cuda {

template <class Order>
struct FindPeak {
  template <class Access>
  struct Reducer {
    using Value = typename Order::Value;
    using State = vector::Peak<Order>;
    static constexpr int kInputs = 1;

    /// A tournament. Indices rise through a batch, so ties go left without comparing any.
    static __device__ __forceinline__ void along(State& state, const ReductionInputs& inputs) {
      constexpr Batch kBatch = kBatchOf<Access, Value>;
      Value x[kBatch.size()];
      Access::read(inputs[Reduction::kX], x, Order::worst());
      const auto enter = [&](unsigned i) { return Entrant{Order::key(x[i]), i}; };
      const Entrant best = fold_tree<kBatch.size()>(enter, [](Entrant left, Entrant right) {
        const bool upset = vector::beats(right.key, left.key);
        return Entrant{upset ? right.key : left.key, upset ? right.number : left.number};
      });
      // What precedes the run wins only a tie with the run's first element.
      const unsigned number = max(best.number, static_cast<unsigned>(inputs.lead));
      const int position = number / kBatch.width * inputs.share.step + number % kBatch.width;
      state.merge({best.key, inputs.offsets[Reduction::kIndex] +
                                 position * inputs.strides[Reduction::kIndex]});
    }

    template <int N>
    static __device__ __forceinline__ void across(State (&states)[N],
                                                  const ReductionInputs& inputs) {
      Value x[N];
      Access::read(inputs[Reduction::kX], x, Order::worst());
#pragma unroll
      for (int i = 0; i < N; ++i)
        states[i].merge({Order::key(x[i]), inputs.offsets[Reduction::kIndex]});
    }

   private:
    struct Entrant {
      typename Order::Key key;
      unsigned number;
    };
  };
};

}  // namespace warpfuse::cuda
