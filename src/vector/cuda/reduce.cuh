// The GPU's reduction engine: from a Reducer and a problem to the kernel that the plan names.
#pragma once

#include "vector/cuda/reduce_rows.cuh"
#include "vector/cuda/reduce_short_rows.cuh"

namespace warpfuse::cuda {

/// Which dtypes a Reducer has packed kernels for: see has_packed_kernel.
enum class Packing : std::uint8_t { none, peaks, sums };

template <template <class> class Reducer, Packing kPacking>
void reduce_with(const Context& context, const Reduction& problem) {
  using General = Reducer<Strided>;
  const Launcher launch(context);
  if (has_short_rows(problem)) return launch_short_rows<General>(launch, problem);

  const ReductionPlan plan =
      plan_reduction(problem, sizeof(typename General::State), launch.traits());
  if (!plan.packed) return launch_rows<Reducer, Strided>(context, launch, problem, plan);
  visit_stored(problem.x.dtype, [&]<class Stored>(Tag<Stored>) {
    if constexpr (kPacking != Packing::none &&
                  has_packed_kernel(kDTypeOf<Stored>, kDTypeOf<typename General::Value>,
                                    kPacking == Packing::sums)) {
      launch_rows<Reducer, PackedAs<Stored>>(context, launch, problem, plan);
    }
  });
}

}  // namespace warpfuse::cuda
