#include "matmul/cuda/costs/correction.hpp"

#include <algorithm>
#include <limits>

#include "matmul/cuda/costs/costs.hpp"

namespace warpfuse::matmul_family {
namespace {

using Weights = CorrectionWeights;

template <std::size_t Outputs, std::size_t Inputs>
std::array<float, Outputs> layer(const std::array<float, Inputs>& inputs,
                                 const std::int16_t* weights, const std::int16_t* biases,
                                 float least, float most) {
  std::array<float, Outputs> sums{};
  std::copy_n(biases, Outputs, sums.begin());
  for (const float input : inputs) {
    for (float& sum : sums) sum += input * static_cast<float>(*weights++);
  }
  for (float& sum : sums) sum = std::clamp(sum / Weights::kUnit, least, most);
  return sums;
}

/// Within 3% up to ±1, in operations that every machine rounds alike.
double exponential(double x) {
  const double root = (4 + x) / (4 - x);
  return root * root;
}

double corrected(PlanPart part) {
  if (part.microseconds == 0) return 0;
  auto& [kind, microseconds, features] = part;
  constexpr float kUnbounded = std::numeric_limits<float>::max();
  const Weights& w = kCorrectionWeights;
  for (std::size_t i = 0; i < features.size(); ++i) {
    features[i] = std::clamp(features[i], static_cast<float>(w.lowest[i]) / Weights::kUnit,
                             static_cast<float>(w.highest[i]) / Weights::kUnit);
  }
  const auto first = layer<Weights::kFirstWidth>(
      features, w.first.data(), &w.first_biases[kind * Weights::kFirstWidth], 0, kUnbounded);
  const auto second =
      layer<Weights::kSecondWidth>(first, w.second.data(), w.second_biases.data(), 0, kUnbounded);
  return microseconds *
         exponential(layer<1>(second, &w.last[kind * Weights::kSecondWidth], &w.last_biases[kind],
                              -Weights::kLargest, Weights::kLargest)[0]);
}

}  // namespace

double corrected_microseconds(const Product& product, const Plan& plan) {
  const Packed packed(product, plan.packs);
  const Product run = facing(packed.product, plan.route);
  const double packing = microseconds(packed);
  return corrected(kernel_part(Survey(run), plan.route, plan.route.microseconds - packing)) +
         corrected(copies_part(Survey(product), packed, packing));
}

}  // namespace warpfuse::matmul_family
