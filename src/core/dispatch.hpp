// Both back ends solve the same problems under the same name. A family specialises `solve` for each
// of its problems, once under cpu/ and once under cuda/.
#pragma once

#include "cuda/device.hpp"
#include "warpfuse/context.hpp"

namespace warpfuse {

namespace cpu {
template <class Problem>
void solve(const Context& context, const Problem& problem);
}

namespace cuda {
template <class Problem>
void solve(const Context& context, const Problem& problem);
}

/// Hands a problem to the back end of the context's device. No back end sees an empty one.
template <class Problem>
void dispatch(const Context& context, const Problem& problem) {
  if (problem.empty()) return;
  if (!context.device.is_cuda()) return cpu::solve(context, problem);
  const cuda::DeviceGuard guard(context.device);
  if constexpr (cuda::kBuilt) cuda::solve(context, problem);
}

}  // namespace warpfuse
