// The reduction kernels are spread over several files so that they compile side by side.
#pragma once

#include "core/dispatch.hpp"
#include "vector/problems.hpp"

namespace warpfuse::cuda {

void reduce_weighted_sums(const Context& context, const vector::Reduction& problem);
void reduce_peaks(const Context& context, const vector::Reduction& problem);

}  // namespace warpfuse::cuda
