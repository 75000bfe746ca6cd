// An outer product is a product of depth 1.
#include "core/dispatch.hpp"
#include "core/loop.hpp"
#include "matmul/arguments.hpp"
#include "matmul/plans.hpp"
#include "matmul/results.hpp"
#include "warpfuse/matmul.hpp"

namespace warpfuse {
namespace {

using namespace matmul_family;

constexpr Checks kChecks("outer");

/// An input's elements in row-major order, with the steps that they take in `out`.
Loop flattened(const View& input, std::int64_t out_stride) {
  Loop loop = folded(make_loop(input.shape, {&input}));
  assign_dense_strides(loop, 1, out_stride);
  return loop;
}

/// Axes that cannot be flattened by strides alone become batch axes, so nothing is copied.
Product product_of(const View& x, const View& y, const View& out) {
  const Loop rows = flattened(x, out.strides[0]);
  const Loop columns = flattened(y, out.strides[1]);
  if (rows.size() + columns.size() > kMaxRank) {
    kChecks.fail("x and y have ", rows.size() + columns.size(),
                 " dimensions that their strides keep apart; the limit is ", kMaxRank);
  }

  View a = x;
  View b = y;
  View result = out;
  for (View* view : {&a, &b, &result}) view->shape = view->strides = {};
  const auto add_axis = [&](const Dim& dim, View& moving, View& still) {
    moving.shape.push_back(dim.size);
    moving.strides.push_back(dim.strides[0]);
    still.shape.push_back(1);
    still.strides.push_back(0);
    result.shape.push_back(dim.size);
    result.strides.push_back(dim.strides[1]);
  };
  for (const Dim& dim : outer_dims(rows)) add_axis(dim, a, b);
  for (const Dim& dim : outer_dims(columns)) add_axis(dim, b, a);
  add_axis(rows[0], a, b);
  add_axis(columns[0], b, a);
  return make_product(a, b, result, {});
}

}  // namespace

Description matmul_family::outer_results(const View& x, const View& y) {
  check_factors(kChecks, {"x", &x}, {"y", &y});
  const Shape shape{x.size(), y.size()};
  kChecks.countable("the product", shape);
  return {{{"out", x.dtype, shape}}};
}

Description describe::outer(const View& x, const View& y, const std::optional<View>& out) {
  Description description = outer_results(x, y);
  const View result = kChecks.result_or_default(out, description.results[0]);
  description.scratch_bytes = scratch_bound(product_of(x, y, result));
  return description;
}

void outer(const Context& context, const View& x, const View& y, const View& out) {
  kChecks.arrays(context, {{"x", &x}, {"y", &y}}, outer_results(x, y), {&out});
  dispatch(context, product_of(x, y, out));
}

}  // namespace warpfuse
