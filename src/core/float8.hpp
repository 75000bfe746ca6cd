// The 8-bit float e4m3, as storage only. It has no infinity: 0x7f and 0xff are NaN.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/half.hpp"
#include "core/portability.hpp"

namespace warpfuse {

struct Float8 {
  std::uint8_t bits;
};

inline constexpr float kLargestFloat8 = 448;

WARPFUSE_SHARED float to_float(Float8 value) {
  // The same fields in a half stand for 2^-8 times the value, subnormals included.
  const unsigned size = (value.bits & 0x7fU) << 7U;
  const unsigned nan = (size + 0x80U) & 0x4000U;
  return 256 * to_float(Half{static_cast<std::uint16_t>((value.bits & 0x80U) << 8U | size | nan)});
}

/// Rounds to nearest, ties to even, and saturates.
WARPFUSE_SHARED Float8 to_float8(float value) {
  const std::uint32_t sign = __builtin_bit_cast(std::uint32_t, value) >> 24U & 0x80U;
  if (value != value) return {static_cast<std::uint8_t>(sign | 0x7fU)};
  const float size = std::fmin(std::fabs(value), kLargestFloat8);
  const auto bits = __builtin_bit_cast(std::uint32_t, size);
  const std::uint32_t normal =
      (bits - ((127U - 7U) << 23U) + 0x7ffffU + ((bits >> 20U) & 1U)) >> 20U;
  const auto subnormal = static_cast<std::uint32_t>(std::rint(size * 0x1p9F));
  return {static_cast<std::uint8_t>(sign | (size < 0x1p-6F ? subnormal : normal))};
}

}  // namespace warpfuse
