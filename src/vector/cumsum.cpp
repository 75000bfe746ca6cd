#include "core/checks.hpp"
#include "core/dispatch.hpp"
#include "core/reservation.hpp"
#include "vector/flatten.hpp"
#include "vector/gradient_operators.hpp"
#include "vector/problems.hpp"
#include "vector/sum_dtypes.hpp"
#include "warpfuse/vector.hpp"

namespace warpfuse {
namespace {

using vector::Scan;

constexpr Checks kChecks("cumsum");

bool flattens(const View& x, const ScanOptions& options) { return !options.axis || x.rank() == 0; }

void scan(const Context& context, const View& x, const View& out, int axis, DType compute) {
  Loop rows = make_loop(x.shape, {&x, &out});
  Dim& scanned = rows[x.rank() - 1 - axis];
  const Dim along = scanned;
  scanned.size = 1;
  dispatch(context, Scan{compute, operand(x), operand(out),
                         folded_in_memory_order(rows, Scan::kOperands), along});
}

View reversed(View view, int axis) {
  if (view.size() == 0) return view;
  view.data = operand(view).advanced((view.shape[axis] - 1) * view.strides[axis]).data;
  view.strides[axis] = -view.strides[axis];
  return view;
}

}  // namespace

Description describe::cumsum(const View& x, const ScanOptions& options) {
  const DType result =
      vector::sum_result_dtype(kChecks, kChecks.arithmetic({{"x", &x}}), options.dtype);
  if (options.axis) static_cast<void>(kChecks.axis(*options.axis, x.rank()));
  // An x that cannot be walked with one stride is scanned inside `out`, in the result's dtype.
  const bool may_widen = !options.axis && x.rank() > 1 && itemsize(result) > itemsize(x.dtype);
  const std::int64_t scratch = vector::scan_scratch_limit(x.size(), may_widen ? result : x.dtype);
  return {{{"out", result, flattens(x, options) ? Shape{x.size()} : x.shape}},
          workspace_bytes(scratch)};
}

void cumsum(const Context& context, const View& x, const View& out, const ScanOptions& options) {
  const Description description = describe::cumsum(x, options);
  kChecks.arrays(context, {{"x", &x}}, description, {&out}, InPlace::allowed);
  const DType compute = vector::sum_compute_dtype(x.dtype, description.results[0].dtype);

  if (!flattens(x, options)) {
    scan(context, x, out, kChecks.axis(*options.axis, x.rank()), compute);
  } else if (const std::optional<View> flat = vector::flat_view(x)) {
    scan(context, *flat, out, 0, compute);
  } else {
    // Lining x up inside `out` costs a second pass but no copy. The CPU scans without scratch.
    const Reservation reserved(context, context.device.is_cuda() ? description.scratch_bytes : 0);
    vector::copy_flat(context, x, out, compute);
    scan(reserved.context(), out, out, 0, compute);
  }
}

Description describe::reverse_cumsum(const View& x, const ScanOptions& options) {
  return describe::cumsum(x, options);
}

void reverse_cumsum(const Context& context, const View& x, const View& out,
                    const ScanOptions& options) {
  kChecks.arrays(context, {{"x", &x}}, describe::cumsum(x, options), {&out}, InPlace::allowed);
  if (!flattens(x, options)) {
    const int axis = kChecks.axis(*options.axis, x.rank());
    return cumsum(context, reversed(x, axis), reversed(out, axis), options);
  }
  View from_the_end = x;
  for (int axis = 0; axis < x.rank(); ++axis) from_the_end = reversed(from_the_end, axis);
  cumsum(context, from_the_end, reversed(out, 0), options);
}

}  // namespace warpfuse
