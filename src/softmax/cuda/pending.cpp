#include "core/dispatch.hpp"
#include "softmax/problems.hpp"

namespace warpfuse::cuda {

template <>
void solve(const Context& /*context*/, const softmax_family::Forward& /*problem*/) {
  throw DeviceError("softmax: this back end has no kernel");
}

template <>
void solve(const Context& /*context*/, const softmax_family::Backward& /*problem*/) {
  throw DeviceError("softmax_backward: this back end has no kernel");
}

}  // namespace warpfuse::cuda
