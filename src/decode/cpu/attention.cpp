#include "core/dispatch.hpp"
#include "decode/problems.hpp"

namespace warpfuse::cpu {

template <>
void solve(const Context& /*context*/, const decode::Attention& /*problem*/) {
  throw DeviceError("decode attention has no CPU kernel yet");
}

template <>
void solve(const Context& /*context*/, const decode::Merge& /*problem*/) {
  throw DeviceError("merge_attention has no CPU kernel yet");
}

}  // namespace warpfuse::cpu
