// What the two Softmax operators check, and lay out, alike.
#pragma once

#include <optional>

#include "core/checks.hpp"
#include "core/loop.hpp"
#include "core/operand.hpp"

namespace warpfuse::softmax_family {

/// The arguments that say what a row is. Returns the axis, counted from 0.
int check_rows(const Checks& checks, Named x, const std::optional<View>& mask, double scale,
               std::int64_t axis);

/// The length of x's rows.
std::int64_t length_along(const View& x, int axis);

/// Takes the dimension of `axis` out of a row-major loop, leaving one of size 1 in its place.
Dim take_axis(Loop& loop, int axis);

/// Scratch for copying a mask or a bias, if it is small enough beside x for that to pay.
std::int64_t copy_limit(const View& x, const View* broadcast);

}  // namespace warpfuse::softmax_family
