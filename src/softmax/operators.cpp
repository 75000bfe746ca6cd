// The Softmax operators, declared for the bindings.
#include "softmax/operators.hpp"

#include "core/score_terms.hpp"
#include "warpfuse/softmax.hpp"

namespace warpfuse::softmax_family {
namespace {

using enum OptionType;
using Role = InputSpec::Role;

SoftmaxOptions forward_options(const Call& call) {
  return {.mask = call.inputs[1],
          .biases = biases_of(call),
          .scale = call.option<real>(0),
          .axis = call.option<integer>(1),
          .empty_rows = empty_rows_named(Checks("softmax"), call.option<text>(2))};
}

SoftmaxBackwardOptions backward_options(const Call& call) {
  return {call.inputs[2], call.option<real>(0), call.option<integer>(1)};
}

Biases wanted_biases(const Call& call) {
  Biases biases;
  for (int i = 0; i < kMaxBiases; ++i) {
    if (const auto& sizes = call.option<shape>(2 + i)) {
      const DType own = call.option<dtype>(2 + kMaxBiases + i).value_or(call.input(1).dtype);
      biases.push_back(View(nullptr, own, *sizes));
    }
  }
  return biases;
}

}  // namespace

std::span<const Operator> operators() {
  static const std::vector<Operator> declared{
      {"softmax",
       {{"x"}, {"mask", Role::optional}, {"bias", Role::optional}, {"second_bias", Role::optional}},
       {{"scale", real}, {"axis", integer}, {"empty_rows", text}},
       1,
       [](const Call& c) { return describe::softmax(c.input(0), forward_options(c)); },
       [](const Context& context, const Call& c) {
         softmax(context, c.input(0), c.results[0], forward_options(c));
       }},

      {"softmax_backward",
       {{"grad"}, {"y"}, {"mask", Role::optional}},
       {{"scale", real},
        {"axis", integer},
        {"bias_shape", shape},
        {"second_bias_shape", shape},
        {"bias_dtype", dtype},
        {"second_bias_dtype", dtype}},
       1,
       [](const Call& c) {
         return describe::softmax_backward(c.input(0), c.input(1), wanted_biases(c),
                                           backward_options(c));
       },
       [](const Context& context, const Call& c) {
         softmax_backward(context, c.input(0), c.input(1), c.results[0],
                          Biases(c.results.begin() + 1, c.results.end()), backward_options(c));
       },
       /*more_results=*/true},
  };
  return declared;
}

}  // namespace warpfuse::softmax_family
