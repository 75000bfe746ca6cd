#include "vector/cuda/reduce.cuh"
#include "vector/cuda/reductions.hpp"
#include "vector/cuda/sum_reducer.cuh"

namespace warpfuse::cuda {

void reduce_weighted_sums(const Context& context, const Reduction& problem) {
  constexpr Reduction::Kind kKind = Reduction::Kind::weighted_dot;
  visit_summed(problem.compute, [&]<class T>(Tag<T>) {
    if constexpr (kIsComplex<T>) {
      if (kind_of(problem.w.dtype) == Kind::complex) {
        return reduce_with<Sum<T, kKind, T>::template Reducer, Packing::none>(context, problem);
      }
    }
    if constexpr (!std::is_integral_v<T>)
      reduce_with<Sum<T, kKind>::template Reducer, Packing::sums>(context, problem);
  });
}

}  // namespace warpfuse::cuda
