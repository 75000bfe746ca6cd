// The two parts of a plan, as the numbers that their estimates' corrections are made from.
#pragma once

#include <array>
#include <variant>

#include "matmul/cuda/packing.hpp"
#include "matmul/cuda/routes.hpp"

namespace warpfuse::matmul_family {

/// Changing a feature calls for a new fit of the correction.
inline constexpr int kFeatureCount = 56;
using Features = std::array<float, kFeatureCount>;

struct PlanPart {
  /// The kinds before it are those of Route::kernel.
  static constexpr std::size_t kCopies = std::variant_size_v<decltype(Route::kernel)>;

  std::size_t kind;
  double microseconds;
  Features features;
};

/// `survey` is of the product as the kernel sees it. No feature tells whether its operands are
/// copies, so copies that change nothing can never seem to pay.
PlanPart kernel_part(const Survey& survey, const Route& route, double microseconds);
/// `survey` is of the product as the caller has it.
PlanPart copies_part(const Survey& survey, const Packed& packed, double microseconds);

}  // namespace warpfuse::matmul_family
