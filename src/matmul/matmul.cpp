#include "warpfuse/matmul.hpp"

#include "core/dispatch.hpp"
#include "matmul/arguments.hpp"
#include "matmul/plans.hpp"
#include "matmul/results.hpp"

namespace warpfuse {
namespace {

using namespace matmul_family;

constexpr Checks kChecks("matmul");

Description checked(const Checks& checks, const View& a, const View& b,
                    const MatmulOptions& options) {
  const Shape shape = product_shape(checks, a, b);
  check_scalars(checks, options, a.dtype);
  return {{{"out", a.dtype, shape}}};
}

Product product_of(const View& a, const View& b, const View& out, const MatmulOptions& options) {
  return make_product(as_left_matrices(a), as_right_matrices(b), as_result_matrices(out, a, b),
                      options);
}

}  // namespace

Description matmul_family::matmul_results(const View& a, const View& b,
                                          const MatmulOptions& options) {
  return checked(kChecks, a, b, options);
}

Description describe::matmul(const View& a, const View& b, const std::optional<View>& out,
                             const MatmulOptions& options) {
  Description description = matmul_results(a, b, options);
  const View result = kChecks.result_or_default(out, description.results[0]);
  description.scratch_bytes = scratch_bound(product_of(a, b, result, options));
  return description;
}

void matmul(const Context& context, const View& a, const View& b, const View& out,
            const MatmulOptions& options) {
  kChecks.arrays(context, {{"a", &a}, {"b", &b}}, matmul_results(a, b, options), {&out});
  dispatch(context, product_of(a, b, out, options));
}

MatmulPlan matmul_plan(const View& a, const View& b, const std::optional<View>& out,
                       const MatmulOptions& options) {
  constexpr Checks kPlanChecks("matmul_plan");
  const Description description = checked(kPlanChecks, a, b, options);
  for (const auto& [name, view] : Arguments{{"b", &b}, {"out", pointer_to(out)}}) {
    if (view != nullptr && view->device != a.device) {
      kPlanChecks.fail(name, " is on device ", view->device, "; expected ", a.device);
    }
  }
  const View result = kPlanChecks.result_or_default(out, description.results[0]);
  return plan_on(a.device, product_of(a, b, result, options));
}

}  // namespace warpfuse
