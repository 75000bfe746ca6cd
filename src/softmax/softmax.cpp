#include "warpfuse/softmax.hpp"

#include "core/dispatch.hpp"
#include "core/score_terms.hpp"
#include "softmax/arguments.hpp"
#include "softmax/problems.hpp"

namespace warpfuse {
namespace {

using namespace softmax_family;

constexpr Checks kChecks("softmax");

}  // namespace

Description describe::softmax(const View& x, const SoftmaxOptions& options) {
  const int axis = check_rows(kChecks, {"x", &x}, options.mask, options.scale, options.axis);
  std::int64_t scratch =
      row_pieces_limit(x.size(), length_along(x, axis)) + copy_limit(x, pointer_to(options.mask));
  for (int i = 0; i < options.biases.size(); ++i) {
    check_bias(kChecks, {"x", &x}, bias_of(options.biases, i));
    scratch += copy_limit(x, &options.biases[i]);
  }
  return {{{"out", x.dtype, x.shape}}, static_cast<std::size_t>(scratch)};
}

void softmax(const Context& context, const View& x, const View& out,
             const SoftmaxOptions& options) {
  const View* mask = pointer_to(options.mask);
  const Named first = bias_of(options.biases, 0);
  const Named second = bias_of(options.biases, 1);
  kChecks.arrays(context, {{"x", &x}, {"mask", mask}, first, second}, describe::softmax(x, options),
                 {&out}, InPlace::allowed);

  Loop rows = make_loop(x.shape, {&out, &x, mask, first.view, second.view});
  const Dim axis = take_axis(rows, kChecks.axis(options.axis, x.rank()));
  dispatch(context, Forward{.out = operand(out),
                            .x = operand(x),
                            .mask = operand_if_given(mask),
                            .biases = {operand_if_given(first.view), operand_if_given(second.view)},
                            .scale = options.scale,
                            .empty_rows = options.empty_rows,
                            .axis = axis,
                            .rows = folded_in_memory_order(rows, Forward::kFullSize)});
}

}  // namespace warpfuse
