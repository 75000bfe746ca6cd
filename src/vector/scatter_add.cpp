#include "core/checks.hpp"
#include "core/dispatch.hpp"
#include "vector/gradient_operators.hpp"
#include "vector/indices_along.hpp"
#include "vector/scatter.hpp"

namespace warpfuse {
namespace {

using vector::Scatter;

constexpr Checks kChecks("scatter_add");

bool is_contiguous(const View& view) {
  const Loop loop = folded(make_loop(view.shape, {&view}));
  return loop.size() == 1 && (loop[0].size <= 1 || loop[0].strides[0] == 1);
}

}  // namespace

Description describe::scatter_add(const View& values, const View& indices,
                                  const ScatterOptions& options) {
  const int axis = vector::check_indices_along(kChecks, {"values", &values}, indices, options.axis);
  kChecks.dtype("values", values.dtype, kInexactDTypes);
  if (indices.shape[axis] != values.shape[axis]) {
    kChecks.fail("indices has shape ", indices.shape, "; expected ", values.shape[axis],
                 " along axis ", axis, ", one for each value");
  }
  Shape shape = values.shape;
  shape[axis] = options.length;
  kChecks.countable("the result", shape);
  return {{{"out", values.dtype, shape}}, vector::ScatterScratch::limit(values, indices, axis)};
}

void scatter_add(const Context& context, const View& values, const View& indices, const View& out,
                 const ScatterOptions& options) {
  kChecks.arrays(context, {{"values", &values}, {"indices", &indices}},
                 describe::scatter_add(values, indices, options), {&out});
  if (!is_contiguous(out))
    kChecks.fail("out has strides ", out.strides, "; expected a contiguous array");

  const int axis = kChecks.axis(options.axis, values.rank());
  Scatter problem{.values = operand(values),
                  .indices = operand(indices),
                  .out = operand(out),
                  .length = options.length,
                  .axis = {values.shape[axis], {values.strides[axis], out.strides[axis]}},
                  .series = {},
                  .entries = {{indices.shape[axis], {indices.strides[axis]}}}};
  problem.axis.strides[Scatter::kStep] = 1;
  std::int64_t rows = 1;
  for (int other = values.rank() - 1; other >= 0; --other) {
    if (other == axis) continue;
    const std::int64_t row_stride = indices.shape[other] == 1 ? 0 : rows;
    problem.series.push_back(
        {values.shape[other], {values.strides[other], out.strides[other], row_stride}});
    problem.entries.push_back({indices.shape[other], {indices.strides[other]}});
    rows *= indices.shape[other];
  }
  assign_dense_strides(problem.series, Scatter::kSeries);
  dispatch(context, problem);
}

}  // namespace warpfuse
