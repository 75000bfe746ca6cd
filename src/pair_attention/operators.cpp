// The Pair-bias attention operators, declared for the bindings.
#include "pair_attention/operators.hpp"

#include <utility>

#include "core/score_terms.hpp"
#include "pair_attention/results.hpp"
#include "warpfuse/pair_attention.hpp"

namespace warpfuse::pair_attention {
namespace {

using enum OptionType;
using Role = InputSpec::Role;

constexpr std::string_view kForward = "pair_bias_attention";
constexpr std::string_view kBackward = "pair_bias_attention_backward";

// Both operators end with the mask and the biases, and start their options alike.
constexpr int kHeadsLast = 2;
constexpr int kFirstOwnOption = 3;
constexpr int kFactors = 3;

int first_bias(const Call& call) { return call.inputs.size() - kMaxBiases; }

PairAttentionOptions options_of(const Call& call, std::string_view name) {
  return {.mask = call.inputs[first_bias(call) - 1],
          .biases = biases_of(call),
          .scale = call.option<optional_real>(0),
          .empty_rows = empty_rows_named(Checks(name), call.option<text>(1))};
}

/// Counts the biases that are given, as the options do.
std::array<bool, kMaxBiases> wanted_biases(const Call& call) {
  std::array<bool, kMaxBiases> wanted{};
  for (int i = 0, given = 0; i < kMaxBiases; ++i) {
    if (call.inputs[first_bias(call) + i]) wanted[given++] = call.option<flag>(kFirstOwnOption + i);
  }
  return wanted;
}

/// With `heads_last`, q, k, v, out and their gradients are [..., length, heads, head size]. A
/// transposed view would not do: results are made row-major, and XLA would copy the inputs too.
class AxisOrder {
 public:
  AxisOrder(const Call& call, std::string_view name)
      : heads_last_(call.option<flag>(kHeadsLast)), checks_(name) {}

  /// As the operators take it.
  View operator()(View view) const {
    if (!heads_last_) return view;
    if (view.rank() < 3) {
      checks_.fail("an array has shape ", view.shape, "; expected [..., length, heads, head size]");
    }
    exchange(view.shape);
    exchange(view.strides);
    return view;
  }

  /// As the caller is to allocate the first `count` results.
  Description operator()(Description description, int count) const {
    for (int i = 0; heads_last_ && i < count; ++i) exchange(description.results[i].shape);
    return description;
  }

 private:
  static void exchange(auto& axes) { std::swap(axes[axes.size() - 3], axes[axes.size() - 2]); }

  bool heads_last_;
  Checks checks_;
};

Description describe_forward(const Call& c) {
  const AxisOrder order(c, kForward);
  const auto describer = c.needs_scratch_bound ? describe::pair_bias_attention : forward_results;
  return order(describer(order(c.input(0)), order(c.input(1)), order(c.input(2)),
                         options_of(c, kForward), c.option<flag>(kFirstOwnOption)),
               1);
}

void run_forward(const Context& context, const Call& c) {
  const AxisOrder order(c, kForward);
  pair_bias_attention(context, order(c.input(0)), order(c.input(1)), order(c.input(2)),
                      order(c.results[0]), options_of(c, kForward), c.optional_result(1));
}

Description describe_backward(const Call& c) {
  const AxisOrder order(c, kBackward);
  const auto describer =
      c.needs_scratch_bound ? describe::pair_bias_attention_backward : backward_results;
  return order(
      describer(order(c.input(0)), order(c.input(1)), order(c.input(2)), order(c.input(3)),
                {order(c.input(4)), c.input(5)}, options_of(c, kBackward), wanted_biases(c)),
      kFactors);
}

void run_backward(const Context& context, const Call& c) {
  const AxisOrder order(c, kBackward);
  PairAttentionGradients gradients{order(c.results[0]), order(c.results[1]), order(c.results[2])};
  const auto wanted = wanted_biases(c);
  for (int i = 0, result = kFactors; i < kMaxBiases; ++i) {
    if (wanted[i]) gradients.biases[i] = c.results[result++];
  }
  pair_bias_attention_backward(context, order(c.input(0)), order(c.input(1)), order(c.input(2)),
                               order(c.input(3)), {order(c.input(4)), c.input(5)}, gradients,
                               options_of(c, kBackward));
}

}  // namespace

std::span<const Operator> operators() {
  static const std::vector<Operator> declared{
      {kForward,
       {{"q"},
        {"k"},
        {"v"},
        {"mask", Role::optional},
        {"bias", Role::optional},
        {"second_bias", Role::optional}},
       {{"scale", optional_real},
        {"empty_rows", text},
        {"heads_last", flag},
        {"return_state", flag}},
       1,
       describe_forward,
       run_forward,
       /*more_results=*/true},

      {kBackward,
       {{"grad"},
        {"q"},
        {"k"},
        {"v"},
        {"out"},
        {"state"},
        {"mask", Role::optional},
        {"bias", Role::optional},
        {"second_bias", Role::optional}},
       {{"scale", optional_real},
        {"empty_rows", text},
        {"heads_last", flag},
        {"for_bias", flag},
        {"for_second_bias", flag}},
       kFactors,
       describe_backward,
       run_backward,
       /*more_results=*/true},
  };
  return declared;
}

}  // namespace warpfuse::pair_attention
