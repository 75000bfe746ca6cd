#include "vector/cuda/reductions.hpp"
#include "vector/cuda/sum_reducer.cuh"

namespace warpfuse::cuda {
namespace {

constexpr Reduction::Kind kWeighted = Reduction::Kind::weighted_dot;

/// Complex weights are rare, so they have no packed kernel.
template <class T>
void reduce_with_complex_weights(const Context& context, const Reduction& problem) {
  using Reducer = typename Sum<T, kWeighted, T>::template Reducer<Strided>;
  const Launcher launch(context);
  run_reduction<Reducer>(context, launch, problem,
                         plan_reduction(problem, sizeof(typename Reducer::State), launch.traits()));
}

}  // namespace

void reduce_weighted_sums(const Context& context, const Reduction& problem) {
  visit_summed(problem.compute, [&]<class T>(Tag<T>) {
    if constexpr (kIsComplex<T>) {
      if (kind_of(problem.w.dtype) == Kind::complex)
        return reduce_with_complex_weights<T>(context, problem);
    }
    if constexpr (!std::is_integral_v<T>)
      reduce_with<T, true, Sum<T, kWeighted>::template Reducer>(context, problem);
  });
}

}  // namespace warpfuse::cuda
