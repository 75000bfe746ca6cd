#include "matmul/arguments.hpp"

#include <algorithm>
#include <utility>

#include "core/batch.hpp"
#include "core/promotion.hpp"

namespace warpfuse::matmul_family {
namespace {

/// Inserts an axis of size 1 before the last `following` axes.
void insert_axis(View& view, int following) {
  view.shape.push_back(1);
  view.strides.push_back(0);
  for (Shape* list : {&view.shape, &view.strides}) {
    std::rotate(list->end() - 1 - following, list->end() - 1, list->end());
  }
}

void check_scalar(const Checks& checks, std::string_view name, const Scalar& value, DType dtype) {
  if (value.kind == Kind::complex && kind_of(dtype) != Kind::complex) {
    checks.fail<TypeError>(name, " is complex, but the arrays are ", dtype,
                           "; expected a real number");
  }
  const DType computed_in = real_dtype(dtype) == DType::f64 ? DType::f64 : DType::f32;
  checks.finite(name, value.re, computed_in);
  checks.finite(name, value.im, computed_in);
}

}  // namespace

void check_factors(const Checks& checks, Named left, Named right) {
  checks.input(left, kInexactDTypes);
  check_like(checks, right, left);
}

void check_like(const Checks& checks, Named argument, Named like) {
  checks.geometry(argument);
  if (argument.view->dtype != like.view->dtype) {
    checks.fail<TypeError>(argument.name, " has dtype ", argument.view->dtype, "; expected ",
                           like.view->dtype, ", as ", like.name, " has");
  }
}

Shape product_shape(const Checks& checks, const View& a, const View& b) {
  check_factors(checks, {"a", &a}, {"b", &b});
  if (a.rank() == 0 || b.rank() == 0) {
    checks.fail(a.rank() == 0 ? "a" : "b", " has shape (); expected at least one dimension");
  }
  const std::int64_t depth = a.shape[a.rank() - 1];
  if (b.shape[std::max(b.rank() - 2, 0)] != depth) {
    checks.fail("b has shape ", b.shape, "; expected ", depth,
                b.rank() == 1 ? " elements" : " rows", ", since a has shape ", a.shape);
  }
  Shape shape = broadcast_batch(checks, {{{"a", &a}, 2}, {{"b", &b}, 2}});
  if (a.rank() > 1) shape.push_back(a.shape[a.rank() - 2]);
  if (b.rank() > 1) shape.push_back(b.shape[b.rank() - 1]);
  checks.countable("the product", shape);
  return shape;
}

void check_scalars(const Checks& checks, const MatmulOptions& options, DType dtype) {
  check_scalar(checks, "alpha", options.alpha, dtype);
  check_scalar(checks, "beta", options.beta, dtype);
}

View as_left_matrices(const View& a) {
  View matrices = a;
  if (a.rank() == 1) insert_axis(matrices, 1);
  return matrices;
}

View as_right_matrices(const View& b) {
  View matrices = b;
  if (b.rank() == 1) insert_axis(matrices, 0);
  return matrices;
}

View as_result_matrices(const View& result, const View& a, const View& b) {
  View matrices = result;
  if (b.rank() == 1) insert_axis(matrices, 0);
  if (a.rank() == 1) insert_axis(matrices, 1);
  return matrices;
}

View in_form(View matrices, bool transpose, bool conjugate) {
  const int last = matrices.rank() - 1;
  if (transpose) {
    std::swap(matrices.shape[last - 1], matrices.shape[last]);
    std::swap(matrices.strides[last - 1], matrices.strides[last]);
  }
  matrices.conjugate = matrices.conjugate != conjugate;
  return matrices;
}

}  // namespace warpfuse::matmul_family
