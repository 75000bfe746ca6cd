// The last step of a bias's gradient, on either back end.
#pragma once

#include <cstdint>

#include "core/loop.hpp"
#include "core/operand.hpp"
#include "warpfuse/context.hpp"

namespace warpfuse::softmax_family {

/// Several workers' shares of one gradient, which lie `stride` elements apart.
struct PartialSums {
  enum Slot : std::uint8_t { kTotal, kPart };

  Operand total;
  Operand part;
  Loop loop;  ///< over the gradient's elements
  std::int64_t count;
  std::int64_t stride;
};

/// Adds the parts in a fixed order, and rounds once.
void add_up(const Context& context, const PartialSums& sums);

/// What `add_up` itself needs, beside the parts.
inline constexpr std::int64_t kAddUpScratch = 256 << 10;

}  // namespace warpfuse::softmax_family
