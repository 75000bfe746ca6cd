// Both back ends solve the same problems under the same name.
#pragma once

#include "cuda/device.hpp"
#include "vector/problems.hpp"
#include "warpfuse/context.hpp"

namespace warpfuse::cpu {

void solve(const Context& context, const vector::Reduction& problem);
void solve(const Context& context, const vector::Scan& problem);
void solve(const Context& context, const vector::Elementwise& problem);
void solve(const Context& context, const vector::Gather& problem);
void solve(const Context& context, const vector::ClusterSelection& problem);

/// Whether every index lies in [-extent, extent).
bool all_in_range(const View& indices, std::int64_t extent);

}  // namespace warpfuse::cpu

namespace warpfuse::cuda {

void solve(const Context& context, const vector::Reduction& problem);
void solve(const Context& context, const vector::Scan& problem);
void solve(const Context& context, const vector::Elementwise& problem);
void solve(const Context& context, const vector::Gather& problem);
void solve(const Context& context, const vector::ClusterSelection& problem);

}  // namespace warpfuse::cuda

namespace warpfuse::vector {

/// Hands a problem to the back end of the context's device. No back end sees an empty one.
template <class Problem>
void dispatch(const Context& context, const Problem& problem) {
  if (problem.empty()) return;
  if (!context.device.is_cuda()) return cpu::solve(context, problem);
  const cuda::DeviceGuard guard(context.device);
  if constexpr (cuda::kBuilt) cuda::solve(context, problem);
}

}  // namespace warpfuse::vector
