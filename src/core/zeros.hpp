#pragma once

#include "warpfuse/context.hpp"

namespace warpfuse {

/// Of an array of floats, with any strides, on either device. It needs no scratch.
void set_to_zero(const Context& context, const View& target);

}  // namespace warpfuse
