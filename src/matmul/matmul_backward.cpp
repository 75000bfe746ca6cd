// grad_a = grad·bᴴ and grad_b = aᴴ·grad. Each is one product, which also sums over the batch axes
// along which its operand was broadcast.
#include <algorithm>

#include "core/dispatch.hpp"
#include "core/loop.hpp"
#include "core/reservation.hpp"
#include "matmul/arguments.hpp"
#include "matmul/cpu/blas.hpp"
#include "matmul/plans.hpp"
#include "matmul/results.hpp"
#include "warpfuse/matmul.hpp"

namespace warpfuse {
namespace {

using namespace matmul_family;

constexpr Checks kChecks("matmul_backward");

/// A caller's gradient, less its repeats along batch axes where the operand is broadcast too.
/// `batch` is the product's.
View without_repeats(Named gradient, Named operand, const Shape& batch) {
  check_like(kChecks, gradient, operand);
  const View& given = *gradient.view;
  const View& own = *operand.view;
  const int batch_rank = given.rank() - std::min(own.rank(), 2);
  const int added = given.rank() - own.rank();

  View distinct = given;
  distinct.shape = {};
  distinct.strides = {};
  bool fits = added >= 0 && batch_rank <= batch.size();
  for (int axis = 0; fits && axis < given.rank(); ++axis) {
    const std::int64_t size = given.shape[axis];
    const bool repeats = axis < batch_rank && size > 1 && given.strides[axis] == 0 &&
                         size == batch[batch.size() - batch_rank + axis] &&
                         broadcast_stride(own, given.rank(), axis) == 0;
    fits = repeats || size == (axis < added ? 1 : own.shape[axis - added]);
    if (axis < added) continue;
    distinct.shape.push_back(repeats ? 1 : size);
    distinct.strides.push_back(given.strides[axis]);
  }
  if (!fits) {
    kChecks.fail(gradient.name, " has shape ", given.shape, "; expected ", operand.name,
                 "'s shape ", own.shape);
  }
  return distinct;
}

/// The two products of a call whose inputs have been checked.
class Gradients {
 public:
  Gradients(const View& a, const View& b, const View& grad, const MatmulBackwardOptions& options)
      : a_(a),
        b_(b),
        grad_(as_result_matrices(grad, a, b)),
        batch_(grad_.shape.begin(), grad_.shape.end() - 2),
        options_{.beta = options.accumulate ? 1 : 0, .precision = options.precision} {}

  [[nodiscard]] View target_for_a(const View& given) const {
    return without_repeats({"grad_a", &given}, {"a", &a_}, batch_);
  }
  [[nodiscard]] View target_for_b(const View& given) const {
    return without_repeats({"grad_b", &given}, {"b", &b_}, batch_);
  }

  [[nodiscard]] Product of_a(const View& target) const {
    return make_product(grad_, adjoint(as_right_matrices(b_)), as_left_matrices(target), options_);
  }
  [[nodiscard]] Product of_b(const View& target) const {
    return make_product(adjoint(as_left_matrices(a_)), grad_, as_right_matrices(target), options_);
  }

 private:
  static View adjoint(const View& matrices) { return in_form(matrices, true, true); }

  const View& a_;
  const View& b_;
  View grad_;
  Shape batch_;
  MatmulOptions options_;
};

/// Takes the second's memory before the first writes, so that a lack of it changes nothing.
void dispatch_both(const Context& context, const Product& first, const Product& second) {
  const MatmulPlan later = plan_on(context.device, second);
  const cpu::matmul::BlasThreads admitted(later.route == "blas" ? 1 : 0);
  const std::size_t bytes =
      later.scratch_bytes == 0
          ? 0
          : std::max(later.scratch_bytes, plan_on(context.device, first).scratch_bytes);
  const Reservation reserved(context, bytes);
  dispatch(reserved.context(), first);
  dispatch(reserved.context(), second);
}

}  // namespace

Description matmul_family::matmul_backward_results(const View& a, const View& b, const View& grad) {
  const Shape shape = product_shape(kChecks, a, b);
  check_like(kChecks, {"grad", &grad}, {"a", &a});
  if (grad.shape != shape) {
    kChecks.fail("grad has shape ", grad.shape, "; expected the product's shape ", shape);
  }
  return {{{"grad_a", a.dtype, a.shape}, {"grad_b", b.dtype, b.shape}}};
}

Description describe::matmul_backward(const View& a, const View& b, const View& grad,
                                      const std::optional<View>& grad_a,
                                      const std::optional<View>& grad_b,
                                      const MatmulBackwardOptions& options) {
  Description description = matmul_backward_results(a, b, grad);
  const Gradients gradients(a, b, grad, options);
  const View for_a = grad_a ? gradients.target_for_a(*grad_a) : View(nullptr, a.dtype, a.shape);
  const View for_b = grad_b ? gradients.target_for_b(*grad_b) : View(nullptr, b.dtype, b.shape);
  // The first product's scratch is released before the second's is taken.
  description.scratch_bytes =
      std::max(scratch_bound(gradients.of_a(for_a)), scratch_bound(gradients.of_b(for_b)));
  return description;
}

void matmul_backward(const Context& context, const View& a, const View& b, const View& grad,
                     const std::optional<View>& grad_a, const std::optional<View>& grad_b,
                     const MatmulBackwardOptions& options) {
  matmul_backward_results(a, b, grad);
  const Gradients gradients(a, b, grad, options);
  std::optional<View> for_a;
  std::optional<View> for_b;
  if (grad_a) {
    for_a = gradients.target_for_a(*grad_a);
    kChecks.updated(context, {{"a", &a}, {"b", &b}, {"grad", &grad}}, {"grad_a", &*for_a},
                    InPlace::refused);
  }
  if (grad_b) {
    for_b = gradients.target_for_b(*grad_b);
    kChecks.updated(context, {{"a", &a}, {"b", &b}, {"grad", &grad}, {"grad_a", pointer_to(for_a)}},
                    {"grad_b", &*for_b}, InPlace::refused);
  }
  if (for_a && for_b) return dispatch_both(context, gradients.of_a(*for_a), gradients.of_b(*for_b));
  if (for_a) dispatch(context, gradients.of_a(*for_a));
  if (for_b) dispatch(context, gradients.of_b(*for_b));
}

}  // namespace warpfuse
