#include "matmul/summed_matmul.hpp"

#include "core/batch.hpp"
#include "core/dispatch.hpp"
#include "matmul/arguments.hpp"
#include "matmul/plans.hpp"

namespace warpfuse::matmul_family {
namespace {

constexpr Checks kChecks("matmul");

std::int64_t rows_of(const View& matrices, bool transposed) {
  return size_from_end(matrices, transposed ? 1 : 2);
}

std::int64_t columns_of(const View& matrices, bool transposed) {
  return rows_of(matrices, !transposed);
}

void check_fit(const View& a, const View& b, const View& out, const SummedOptions& options) {
  const auto refuse = [&](const auto&... /*arrays*/) {
    kChecks.fail("a has shape ", a.shape, " and b ", b.shape,
                 "; expected matrices whose products add up to shape ", out.shape);
  };
  if (std::min({a.rank(), b.rank(), out.rank()}) < 2) refuse();
  kChecks.countable("the batch",
                    broadcast_batch({{{"a", &a}, 2}, {{"b", &b}, 2}, {{"out", &out}, 2}}, refuse));
  if (columns_of(a, options.transpose_a) != rows_of(b, options.transpose_b) ||
      rows_of(a, options.transpose_a) != rows_of(out, false) ||
      columns_of(b, options.transpose_b) != columns_of(out, false)) {
    refuse();
  }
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
  check_fit(a, b, View(nullptr, a.dtype, shape), options);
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
