#pragma once

#include <bit>
#include <cstdint>

#include "core/portability.hpp"

namespace warpfuse {

/// For a ≥ 0 and b > 0. Safe up to the largest int64.
WARPFUSE_SHARED constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) {
  return a == 0 ? 0 : (a - 1) / b + 1;
}

WARPFUSE_SHARED constexpr std::int64_t round_up(std::int64_t a, std::int64_t multiple) {
  return ceil_div(a, multiple) * multiple;
}

/// The least k with 2^k ≥ n.
constexpr int ceil_log2(std::int64_t n) {
  return n <= 1 ? 0 : static_cast<int>(std::bit_width(static_cast<std::uint64_t>(n - 1)));
}

}  // namespace warpfuse
