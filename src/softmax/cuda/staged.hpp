#pragma once

#include "softmax/problems.hpp"
#include "warpfuse/context.hpp"

namespace warpfuse::cuda {

/// For the problems that `stages_rows` accepts.
void solve_staged(const Context& context, const softmax_family::Forward& problem);
void solve_staged(const Context& context, const softmax_family::Backward& problem);

}  // namespace warpfuse::cuda
