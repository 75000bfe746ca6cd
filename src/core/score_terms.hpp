// The biases and the mask of a softmax's scores, which Softmax and Pair-bias attention take alike.
#pragma once

#include <array>
#include <string_view>

#include "core/checks.hpp"
#include "core/operator.hpp"
#include "warpfuse/softmax.hpp"

namespace warpfuse {

inline constexpr std::array<std::string_view, kMaxBiases> kBiasNames{"bias[0]", "bias[1]"};
inline constexpr std::array<std::string_view, kMaxBiases> kBiasGradientNames{"grad_biases[0]",
                                                                             "grad_biases[1]"};

inline const View* pointer_to(const Biases& biases, int i) {
  return i < biases.size() ? &biases[i] : nullptr;
}

/// Absent if there are not that many.
Named bias_of(const Biases& biases, int i);

/// It has the scores' dtype or f32, and broadcasts to them.
void check_bias(const Checks& checks, Named scores, Named bias);

/// Those that are given, of the call's last inputs.
Biases biases_of(const Call& call);

EmptyRows empty_rows_named(const Checks& checks, std::string_view name);

}  // namespace warpfuse
