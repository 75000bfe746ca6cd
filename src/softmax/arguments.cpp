#include "softmax/arguments.hpp"

#include <utility>

#include "core/scratch.hpp"
#include "softmax/problems.hpp"

namespace warpfuse::softmax_family {

int check_rows(const Checks& checks, Named x, const std::optional<View>& mask, double scale,
               std::int64_t axis) {
  checks.input(x, kRealDTypes);
  if (mask) checks.mask({"mask", &*mask}, x);
  checks.finite("scale", scale, compute_dtype(x.view->dtype));
  return checks.axis(axis, x.view->rank());
}

std::int64_t length_along(const View& x, int axis) { return x.rank() == 0 ? 1 : x.shape[axis]; }

Dim take_axis(Loop& loop, int axis) {
  const Dim single{1, {}};
  return loop.empty() ? single : std::exchange(loop[loop.size() - 1 - axis], single);
}

std::int64_t copy_limit(const View& x, const View* broadcast) {
  if (broadcast == nullptr) return 0;
  std::int64_t stored = 1;
  for (const Dim& dim : make_loop(broadcast->shape, {broadcast})) {
    if (dim.strides[0] != 0) stored *= dim.size;
  }
  if (stored > x.size() / kLeastReuseToCopy) return 0;
  return static_cast<std::int64_t>(workspace_bytes(stored * itemsize(broadcast->dtype)));
}

}  // namespace warpfuse::softmax_family
