#include "vector/cuda/peak_reducer.cuh"
#include "vector/cuda/reduce.cuh"
#include "vector/cuda/reductions.hpp"

namespace warpfuse::cuda {

void reduce_peaks(const Context& context, const Reduction& problem) {
  visit_computed(problem.compute, [&]<class T>(Tag<T>) {
    vector::visit_order<T>(problem.kind, [&]<class Order>(Tag<Order>) {
      reduce_with<FindPeak<Order>::template Reducer, Packing::peaks>(context, problem);
    });
  });
}

}  // namespace warpfuse::cuda
