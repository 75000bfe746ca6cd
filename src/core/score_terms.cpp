#include "core/score_terms.hpp"

#include <array>

namespace warpfuse {

Named bias_of(const Biases& biases, int i) {
  return {biases.size() == 1 ? "bias" : kBiasNames[i], pointer_to(biases, i)};
}

void check_bias(const Checks& checks, Named scores, Named bias) {
  if (scores.view->dtype == DType::f32) {
    checks.input(bias, {DType::f32});
  } else {
    checks.input(bias, {scores.view->dtype, DType::f32});
  }
  checks.broadcasts_to(bias, scores);
}

Biases biases_of(const Call& call) {
  Biases biases;
  for (int i = call.inputs.size() - kMaxBiases; i < call.inputs.size(); ++i) {
    if (call.inputs[i]) biases.push_back(call.input(i));
  }
  return biases;
}

EmptyRows empty_rows_named(const Checks& checks, std::string_view name) {
  return checks.choice<EmptyRows>("empty_rows", name,
                                  {{"zero", EmptyRows::zero}, {"uniform", EmptyRows::uniform}});
}

}  // namespace warpfuse
