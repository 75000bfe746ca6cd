#include "vector/cuda/reduce.cuh"
#include "vector/cuda/reductions.hpp"
#include "vector/cuda/sum_reducer.cuh"

namespace warpfuse::cuda {

template <>
void solve(const Context& context, const Reduction& problem) {
  using Kind = Reduction::Kind;
  if (!problem.sums()) return reduce_peaks(context, problem);
  if (problem.kind == Kind::weighted_dot) return reduce_weighted_sums(context, problem);
  visit_summed(problem.compute, [&]<class T>(Tag<T>) {
    if (problem.kind == Kind::sum)
      return reduce_with<Sum<T, Kind::sum>::template Reducer, Packing::sums>(context, problem);
    reduce_with<Sum<T, Kind::dot>::template Reducer, Packing::sums>(context, problem);
  });
}

}  // namespace warpfuse::cuda
