// The work that the Softmax operators hand to a back end: checked, broadcast and folded.
//
// An absent operand has no data, and strides of 0.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/loop.hpp"
#include "core/operand.hpp"
#include "core/promotion.hpp"
#include "core/raw_element.hpp"
#include "warpfuse/softmax.hpp"

namespace warpfuse::softmax_family {

/// Each position of `rows` starts a row along `axis`. `out` may be the same elements as an input.
struct Forward {
  enum Slot : std::uint8_t { kOut, kX, kMask, kBias, kSecondBias };
  static constexpr int kFullSize = 2;  ///< the operands that are never broadcast come first

  Operand out;
  Operand x;
  Operand mask{};
  Operand biases[kMaxBiases]{};
  double scale;
  EmptyRows empty_rows;
  Dim axis;
  Loop rows;

  [[nodiscard]] bool empty() const { return axis.size == 0 || iteration_count(rows) == 0; }
};

/// With d = y·(grad - Σ y·grad) over what the mask keeps, and 0 elsewhere: grad_x is scale·d, and
/// grad_bias is d added up over `summed`. Either result may be absent.
///
/// A row starts at each pair of a position of `kept` and one of `summed`.
struct Backward {
  enum Slot : std::uint8_t { kGradX, kGrad, kY, kMask, kGradBias };
  static constexpr int kFullSize = 3;

  Operand grad_x{};
  Operand grad;
  Operand y;
  Operand mask{};
  Operand grad_bias{};
  double scale;
  Dim axis;
  Loop kept{};
  Loop summed{};

  [[nodiscard]] bool empty() const {
    return axis.size == 0 || iteration_count(kept) == 0 || iteration_count(summed) == 0;
  }
};

// The most scratch that a back end may spend, by purpose. `elements` counts x's.

/// On what it knows of each piece of the rows that it cuts up.
constexpr std::int64_t row_pieces_limit(std::int64_t elements, std::int64_t length) {
  return length <= 256 ? 0 : elements / 128 * 16 + 64;
}

/// On partial sums of a bias's gradient.
constexpr std::int64_t partial_sums_limit(std::int64_t elements, DType stored) {
  const std::int64_t whole = elements * itemsize(compute_dtype(stored));
  return std::min(2 * whole, std::max<std::int64_t>(whole / 16, 32 << 20)) / 16 * 16;
}

/// A mask or bias this many times smaller than x may be copied, to a layout that is faster to read.
inline constexpr int kLeastReuseToCopy = 8;

}  // namespace warpfuse::softmax_family
