#include <utility>

#include "core/dispatch.hpp"
#include "core/score_terms.hpp"
#include "core/zeros.hpp"
#include "softmax/arguments.hpp"
#include "softmax/partial_sums.hpp"
#include "softmax/problems.hpp"
#include "warpfuse/softmax.hpp"

namespace warpfuse {
namespace {

using namespace softmax_family;

constexpr Checks kChecks("softmax_backward");

/// A bias that is the same all along a row does not change the row, so its gradient is 0.
bool has_effect(const View& bias, const View& y, int axis) {
  const int own_axis = axis - (y.rank() - bias.rank());
  return y.size() > 0 && own_axis >= 0 && length_along(bias, own_axis) > 1;
}

/// One pass over grad and y, for whichever of the two results is not null.
void backpropagate(const Context& context, const View& grad, const View& y, const View* grad_x,
                   const View* grad_bias, const SoftmaxBackwardOptions& options) {
  const View* mask = pointer_to(options.mask);
  Loop rows = make_loop(y.shape, {grad_x, &grad, &y, mask, grad_bias});
  Backward problem{.grad_x = operand_if_given(grad_x),
                   .grad = operand(grad),
                   .y = operand(y),
                   .mask = operand_if_given(mask),
                   .grad_bias = operand_if_given(grad_bias),
                   .scale = options.scale,
                   .axis = take_axis(rows, kChecks.axis(options.axis, y.rank()))};
  for (const Dim& dim : rows) {
    const bool summed = grad_bias != nullptr && dim.strides[Backward::kGradBias] == 0;
    (summed ? problem.summed : problem.kept).push_back(dim);
  }
  problem.kept = folded_in_memory_order(problem.kept, Backward::kFullSize);
  problem.summed = folded_in_memory_order(problem.summed, Backward::kFullSize);
  dispatch(context, problem);
}

}  // namespace

Description describe::softmax_backward(const View& grad, const View& y, const Biases& biases,
                                       const SoftmaxBackwardOptions& options) {
  const int axis = check_rows(kChecks, {"y", &y}, options.mask, options.scale, options.axis);
  kChecks.input({"grad", &grad}, {y.dtype});
  if (grad.shape != y.shape) {
    kChecks.fail("grad has shape ", grad.shape, "; expected y's shape ", y.shape);
  }

  Description description{{{"grad_x", y.dtype, y.shape}}};
  std::int64_t scratch =
      row_pieces_limit(y.size(), length_along(y, axis)) + copy_limit(y, pointer_to(options.mask));
  for (int i = 0; i < biases.size(); ++i) {
    check_bias(kChecks, {"y", &y}, {kBiasNames[i], &biases[i]});
    description.results.push_back({kBiasGradientNames[i], biases[i].dtype, biases[i].shape});
  }
  if (!biases.empty()) scratch += partial_sums_limit(y.size(), y.dtype) + kAddUpScratch;
  description.scratch_bytes = scratch;
  return description;
}

void softmax_backward(const Context& context, const View& grad, const View& y, const View& grad_x,
                      const Biases& grad_biases, const SoftmaxBackwardOptions& options) {
  kChecks.arrays(context, {{"grad", &grad}, {"y", &y}, {"mask", pointer_to(options.mask)}},
                 describe::softmax_backward(grad, y, grad_biases, options),
                 {&grad_x, pointer_to(grad_biases, 0), pointer_to(grad_biases, 1)});

  const int axis = kChecks.axis(options.axis, y.rank());
  const View* unwritten = &grad_x;
  for (const View& grad_bias : grad_biases) {
    if (has_effect(grad_bias, y, axis)) {
      backpropagate(context, grad, y, std::exchange(unwritten, nullptr), &grad_bias, options);
    } else {
      set_to_zero(context, grad_bias);
    }
  }
  if (unwritten != nullptr) backpropagate(context, grad, y, unwritten, nullptr, options);
}

}  // namespace warpfuse
