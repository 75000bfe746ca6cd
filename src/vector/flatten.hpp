// Support for axis=None in the operators that walk one axis in order.
#pragma once

#include <optional>

#include "warpfuse/context.hpp"

namespace warpfuse::vector {

/// `x` as one row-major axis, if a single stride can express that.
std::optional<View> flat_view(const View& x);

/// Copies `x` in row-major order to the one-dimensional `flat`, converting to its dtype.
void copy_flat(const Context& context, const View& x, const View& flat, DType compute);

}  // namespace warpfuse::vector
