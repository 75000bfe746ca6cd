#include "core/dispatch.hpp"
#include "core/zeros.hpp"
#include "pair_attention/arguments.hpp"
#include "pair_attention/results.hpp"
#include "warpfuse/pair_attention.hpp"

namespace warpfuse {
namespace {

using pair_attention::CheckedInputs;
using pair_attention::Forward;

constexpr Checks kChecks("pair_bias_attention");

Description results_of(const CheckedInputs& arguments, DType dtype, bool with_state) {
  Description description{{{"out", dtype, arguments.out_shape()}}};
  if (with_state) {
    description.results.push_back({"state", compute_dtype(dtype), arguments.state_shape()});
  }
  return description;
}

}  // namespace

Description pair_attention::forward_results(const View& q, const View& k, const View& v,
                                            const PairAttentionOptions& options, bool with_state) {
  return results_of(CheckedInputs(kChecks, q, k, v, options), q.dtype, with_state);
}

Description describe::pair_bias_attention(const View& q, const View& k, const View& v,
                                          const PairAttentionOptions& options, bool with_state) {
  const CheckedInputs arguments(kChecks, q, k, v, options);
  Description description = results_of(arguments, q.dtype, with_state);
  if (!arguments.empty()) {
    Forward problem{};
    arguments.lay_out(problem.inputs, {});
    description.scratch_bytes = cuda_scratch(problem);
  }
  return description;
}

void pair_bias_attention(const Context& context, const View& q, const View& k, const View& v,
                         const View& out, const PairAttentionOptions& options,
                         const std::optional<View>& state) {
  const CheckedInputs arguments(kChecks, q, k, v, options);
  kChecks.arrays(
      context,
      {{"q", &q}, {"k", &k}, {"v", &v}, arguments.mask(), arguments.bias(0), arguments.bias(1)},
      results_of(arguments, q.dtype, state.has_value()), {&out, pointer_to(state)});
  if (arguments.empty()) {
    set_to_zero(context, out);
    if (state) set_to_zero(context, *state);
    return;
  }
  Forward problem{};
  arguments.lay_out(problem.inputs, {{&out, &problem.out}, {pointer_to(state), &problem.state}});
  dispatch(context, problem);
}

}  // namespace warpfuse
