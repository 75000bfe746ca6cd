// Folds batch axes into the matrices wherever strides allow, so that the matrices are large.
#include "matmul/product.hpp"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <optional>
#include <utility>

#include "core/batch.hpp"

namespace warpfuse::matmul_family {
namespace {

using enum Product::Slot;

/// A matrix axis with a unit stride is worth this much length in one without.
constexpr std::int64_t kWorthOfUnitStride = 64;
/// Shorter runs than this cannot be read in wide accesses anyway.
constexpr std::int64_t kShortestUsefulRun = 8;
/// With a side no longer than this, a product only streams the operand that has the other two.
constexpr std::int64_t kThinSide = 16;

/// The axes of a product, by which operands move along them.
struct SortedAxes {
  Loop rows;
  Loop columns;
  Loop summed;
  Loop batch;
};

/// The stride along an axis that is counted from the end, from 1.
std::int64_t stride_from_end(const View& view, int axis) { return broadcast_stride(view, axis, 0); }

SortedAxes sort_axes(const View& a, const View& b, const View& out) {
  SortedAxes axes{
      .rows = {{size_from_end(a, 2), {stride_from_end(out, 2), stride_from_end(a, 2), 0}}},
      .columns = {{size_from_end(b, 1), {stride_from_end(out, 1), 0, stride_from_end(b, 1)}}},
      .summed = {{size_from_end(a, 1), {0, stride_from_end(a, 1), stride_from_end(b, 2)}}},
      .batch = {}};
  for (int axis = 3; axis <= std::max({a.rank(), b.rank(), out.rank()}); ++axis) {
    Dim dim{1, {stride_from_end(out, axis), stride_from_end(a, axis), stride_from_end(b, axis)}};
    for (const View* view : {&out, &a, &b}) {
      if (size_from_end(*view, axis) != 1) dim.size = size_from_end(*view, axis);
    }
    const bool a_moves = dim.strides[kA] != 0;
    const bool b_moves = dim.strides[kB] != 0;
    Loop& kind = size_from_end(out, axis) == 1 ? axes.summed
                 : a_moves == b_moves          ? axes.batch
                 : a_moves                     ? axes.rows
                                               : axes.columns;
    if (dim.size != 1) kind.push_back(dim);
  }
  return axes;
}

/// Walks the other way along dimensions where no operand moves forwards.
void turn_forwards(Loop& loop, Product& product) {
  for (Dim& dim : loop) {
    if (dim.size == 0 || std::ranges::max(dim.strides) > 0) continue;
    for (auto [operand, slot] :
         {std::pair{&product.out, kOut}, {&product.a, kA}, {&product.b, kB}}) {
      if (operand->data != nullptr)
        *operand = operand->advanced((dim.size - 1) * dim.strides[slot]);
      dim.strides[slot] = -dim.strides[slot];
    }
  }
}

/// The operand that a thin product streams, if it is thin.
std::optional<Product::Slot> streamed_operand(const SortedAxes& axes) {
  const auto [side, slot] = std::min({std::pair{iteration_count(axes.summed), kOut},
                                      {iteration_count(axes.columns), kA},
                                      {iteration_count(axes.rows), kB}});
  return side <= kThinSide ? std::optional(slot) : std::nullopt;
}

double worth_as_matrix_axis(const Dim& dim, std::optional<Product::Slot> streamed) {
  // Nothing makes up for streaming with gaps. The GPU reads a thin product four elements at a time.
  if (streamed && dim.strides[*streamed] == 1 &&
      (dim.size == 4 || dim.size >= kShortestUsefulRun)) {
    return std::numeric_limits<double>::infinity();
  }
  auto worth = static_cast<double>(dim.size);
  for (const std::int64_t stride : dim.strides) {
    if (stride == 1 && dim.size >= kShortestUsefulRun) worth *= kWorthOfUnitStride;
  }
  return worth;
}

/// Folds `loop`, returns the dimension that serves best in a matrix, and adds the others to `rest`.
Dim take_matrix_axis(const Loop& loop, std::optional<Product::Slot> streamed, Loop& rest) {
  if (loop.size() == 1) return loop[0].size > 1 ? loop[0] : Dim{loop[0].size, {}};
  const Loop dims = folded_in_memory_order(loop, kB + 1);
  const Dim* best = std::ranges::max_element(
      dims, {}, [&](const Dim& dim) { return worth_as_matrix_axis(dim, streamed); });
  for (const Dim& dim : dims) {
    if (&dim != best) rest.push_back(dim);
  }
  return *best;
}

/// Moves every sign onto alpha, and out's conjugate onto everything else.
void fold_signs(Product& product) {
  if (product.out.conjugate) {
    product.a = product.a.conjugated();
    product.b = product.b.conjugated();
    product.alpha = conjugate(product.alpha);
    product.beta = conjugate(product.beta);
    product.out.conjugate = false;
  }
  for (Operand* operand : {&product.out, &product.a, &product.b}) {
    if (std::exchange(operand->negated, false)) product.alpha = -product.alpha;
  }
}

}  // namespace

Product make_product(const View& a, const View& b, const View& out, const MatmulOptions& options) {
  Product product{.out = operand(out),
                  .a = operand(a),
                  .b = operand(b),
                  .rows = {},
                  .columns = {},
                  .depth = {},
                  .batch = {},
                  .summed = {},
                  .alpha = {options.alpha.re, options.alpha.im},
                  .beta = {options.beta.re, options.beta.im},
                  .precision = options.precision};
  fold_signs(product);

  SortedAxes axes = sort_axes(a, b, out);
  // BLAS would not read a and b, and every route must agree on what a NaN in them does.
  if (product.alpha.re == 0 && product.alpha.im == 0) axes.summed = {{0, {}}};
  for (Loop* loop : {&axes.rows, &axes.columns, &axes.summed, &axes.batch}) {
    turn_forwards(*loop, product);
  }
  const auto streamed = streamed_operand(axes);
  product.rows = take_matrix_axis(axes.rows, streamed, axes.batch);
  product.columns = take_matrix_axis(axes.columns, streamed, axes.batch);
  product.depth = take_matrix_axis(axes.summed, streamed, product.summed);
  if (!axes.batch.empty()) product.batch = folded_in_memory_order(axes.batch, kB + 1);

  const bool rows_are_closer =
      product.columns.size == 1 ||
      std::abs(product.rows.strides[kOut]) < std::abs(product.columns.strides[kOut]);
  return product.rows.size > 1 && rows_are_closer ? transposed(product) : product;
}

Product transposed(const Product& product) {
  Product result = product;
  std::swap(result.a, result.b);
  std::swap(result.has_slack[kA], result.has_slack[kB]);
  std::swap(result.rows, result.columns);
  const auto swap_factors = [](Dim& dim) { std::swap(dim.strides[kA], dim.strides[kB]); };
  for (Dim* dim : {&result.rows, &result.columns, &result.depth}) swap_factors(*dim);
  std::ranges::for_each(result.batch, swap_factors);
  std::ranges::for_each(result.summed, swap_factors);
  result.swapped = !product.swapped;
  return result;
}

}  // namespace warpfuse::matmul_family
