#include "core/dispatch.hpp"
#include "softmax/problems.hpp"

namespace warpfuse::cpu {

template <>
void solve(const Context& /*context*/, const softmax_family::Forward& /*problem*/) {
  throw DeviceError("softmax: this back end has no kernel");
}

template <>
void solve(const Context& /*context*/, const softmax_family::Backward& /*problem*/) {
  throw DeviceError("softmax_backward: this back end has no kernel");
}

}  // namespace warpfuse::cpu
