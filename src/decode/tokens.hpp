// The new tokens are dequantised, biased, rotated, and encoded for the cache. Each step rounds to
// the problem's dtype, as separate operators would. This is what both back ends share of that.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "decode/problems.hpp"

namespace warpfuse::decode {

/// One head of one new token.
struct Token {
  int row;
  int token;
  int head;
  int slot;
};

WARPFUSE_SHARED std::int64_t position_of(const Rotation& rotation, int row, int slot) {
  const Array<1>& offsets = rotation.row_offsets;
  const std::int64_t offset =
      offsets.given() ? read_integer(offsets, offsets.offset(row)) : rotation.offset;
  // Far outside any table, yet the sum cannot overflow.
  return slot + std::clamp(offset, -(std::int64_t{1} << 62), std::int64_t{1} << 62);
}

/// The row of the rotary tables. A position outside them takes the nearest.
WARPFUSE_SHARED std::int64_t angles_row(const Rotation& rotation, const Token& token) {
  if (rotation.by_row) return token.row;
  const std::int64_t position = position_of(rotation, token.row, token.slot);
  return std::max<std::int64_t>(std::min(position, rotation.positions - 1), 0);
}

/// What a cache holds for `value`, given its `scale_of`. An int8 cache holds NaN as 0.
template <class Stored>
WARPFUSE_SHARED Stored encoded(float value, float scale) {
  if constexpr (std::is_same_v<Stored, Float8>) {
    return to_float8(value / scale);
  } else if constexpr (std::is_same_v<Stored, std::int8_t>) {
    const float nearest = std::rint(value / scale);
    return static_cast<Stored>(nearest != nearest ? 0 : std::clamp(nearest, -128.0F, 127.0F));
  } else {
    return convert<Stored>(value * scale);  // the scale is 1 or -1
  }
}

}  // namespace warpfuse::decode
