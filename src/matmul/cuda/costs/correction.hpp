// The estimates miss much of what caches and cuBLASLt do. A small network, trained on measured
// plans, learns the logarithm of the factor by which they are off.
#pragma once

#include <array>
#include <cstdint>

#include "matmul/cuda/costs/features.hpp"
#include "matmul/cuda/plan.hpp"

namespace warpfuse::matmul_family {

/// Two hidden layers of rectified units. Each kind of PlanPart has its own first biases and its own
/// last layer. A hidden layer's weights are listed by input.
struct CorrectionWeights {
  static constexpr std::size_t kKinds = PlanPart::kCopies + 1;
  static constexpr std::size_t kFirstWidth = 48;
  static constexpr std::size_t kSecondWidth = 24;
  static constexpr float kUnit = 1024;  ///< stands for 1
  static constexpr float kLargest = 1;  ///< logarithm, either way

  template <std::size_t Count>
  using Numbers = std::array<std::int16_t, Count>;

  /// Features are held to the range that it was trained on, so a huge product counts as a large
  /// one.
  Numbers<kFeatureCount> lowest;
  Numbers<kFeatureCount> highest;
  Numbers<kFeatureCount * kFirstWidth> first;
  Numbers<kKinds * kFirstWidth> first_biases;
  Numbers<kFirstWidth * kSecondWidth> second;
  Numbers<kSecondWidth> second_biases;
  Numbers<kKinds * kSecondWidth> last;
  Numbers<kKinds> last_biases;
};

extern const CorrectionWeights kCorrectionWeights;

/// Of one of the product's plans, whose own time is its first estimate.
double corrected_microseconds(const Product& product, const Plan& plan);

}  // namespace warpfuse::matmul_family
