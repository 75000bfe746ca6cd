#include "matmul/summed_matmul.hpp"

#include "core/dispatch.hpp"
#include "matmul/arguments.hpp"
#include "matmul/plans.hpp"

namespace warpfuse::matmul_family {
namespace {

constexpr Checks kChecks("matmul");

std::int64_t rows_of(const Shape& shape, bool transposed) {
  return shape[shape.size() - (transposed ? 1 : 2)];
}

std::int64_t columns_of(const Shape& shape, bool transposed) { return rows_of(shape, !transposed); }

bool fit(const Shape& a, const Shape& b, const Shape& out, const SummedOptions& options) {
  Shape batch;
  for (const Shape* shape : {&a, &b, &out}) {
    if (shape->size() < 2 || !broadcast_batch(batch, *shape)) return false;
  }
  kChecks.countable("the batch", batch);
  return columns_of(a, options.transpose_a) == rows_of(b, options.transpose_b) &&
         rows_of(a, options.transpose_a) == rows_of(out, false) &&
         columns_of(b, options.transpose_b) == columns_of(out, false);
}

Product product_of(const View& a, const View& b, const View& out, const SummedOptions& options) {
  return make_product(in_form(a, options.transpose_a, options.conjugate_a),
                      in_form(b, options.transpose_b, options.conjugate_b), out,
                      {.alpha = options.alpha, .precision = options.precision});
}

}  // namespace

Description summed_matmul_results(const View& a, const View& b, const Shape& shape,
                                  const SummedOptions& options) {
  check_factors(kChecks, {"a", &a}, {"b", &b});
  check_scalars(kChecks, {.alpha = options.alpha}, a.dtype);
  kChecks.countable("the product", shape);
  if (!fit(a.shape, b.shape, shape, options)) {
    kChecks.fail("a has shape ", a.shape, " and b ", b.shape,
                 "; expected matrices whose products add up to shape ", shape);
  }
  return {{{"out", a.dtype, shape}}};
}

Description describe_summed_matmul(const View& a, const View& b, const Shape& shape,
                                   const SummedOptions& options) {
  Description description = summed_matmul_results(a, b, shape, options);
  description.scratch_bytes =
      scratch_bound(product_of(a, b, View(nullptr, a.dtype, shape), options));
  return description;
}

void summed_matmul(const Context& context, const View& a, const View& b, const View& out,
                   const SummedOptions& options) {
  kChecks.arrays(context, {{"a", &a}, {"b", &b}}, summed_matmul_results(a, b, out.shape, options),
                 {&out});
  dispatch(context, product_of(a, b, out, options));
}

}  // namespace warpfuse::matmul_family
