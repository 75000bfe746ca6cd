// The two 16-bit floats, as storage only: arithmetic happens in float.
#pragma once

#include <bit>
#include <cstdint>

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

#include "core/portability.hpp"

namespace warpfuse {

struct Half {
  std::uint16_t bits;
};

struct BFloat16 {
  std::uint16_t bits;
};

// The host versions select with masks rather than branches, so that loops over them vectorise.

WARPFUSE_SHARED float to_float(Half value) {
#ifdef __CUDA_ARCH__
  return __half2float(__ushort_as_half(value.bits));
#else
  constexpr std::uint32_t kRebias = (127U - 15U) << 23U;
  const std::uint32_t shifted = (value.bits & 0x7fffU) << 13U;
  const std::uint32_t special = -static_cast<std::uint32_t>(shifted >= (31U << 23U));
  const std::uint32_t tiny = -static_cast<std::uint32_t>(shifted < (1U << 23U));
  const std::uint32_t normal = shifted + kRebias + (special & kRebias);
  const auto subnormal =
      std::bit_cast<std::uint32_t>(static_cast<float>(value.bits & 0x3ff) * 0x1p-24F);
  const std::uint32_t sign = (value.bits & 0x8000U) << 16U;
  return std::bit_cast<float>(sign | (tiny & subnormal) | (~tiny & normal));
#endif
}

WARPFUSE_SHARED float to_float(BFloat16 value) {
#ifdef __CUDA_ARCH__
  return __uint_as_float(static_cast<unsigned>(value.bits) << 16U);
#else
  return std::bit_cast<float>(static_cast<std::uint32_t>(value.bits) << 16U);
#endif
}

/// Rounds to nearest, ties to even.
WARPFUSE_SHARED Half to_half(float value) {
#ifdef __CUDA_ARCH__
  return {__half_as_ushort(__float2half_rn(value))};
#else
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t size = bits & 0x7fffffffU;
  const std::uint32_t normal =
      (size - ((127U - 15U) << 23U) + 0xfffU + ((size >> 13U) & 1U)) >> 13U;
  // Floats next to 0.5 are spaced like half's subnormals, so this addition does the rounding.
  const std::uint32_t subnormal =
      std::bit_cast<std::uint32_t>(std::bit_cast<float>(size) + 0.5F) & 0x7ffU;
  const std::uint32_t special = size > 0x7f800000U ? 0x7e00U : 0x7c00U;
  const std::uint32_t tiny = -static_cast<std::uint32_t>(size < ((127U - 14U) << 23U));
  const std::uint32_t huge = -static_cast<std::uint32_t>(size >= ((127U + 16U) << 23U));
  const std::uint32_t rounded = (tiny & subnormal) | (huge & special) | (~(tiny | huge) & normal);
  return {static_cast<std::uint16_t>(((bits >> 16U) & 0x8000U) | rounded)};
#endif
}

/// Rounds to nearest, ties to even.
WARPFUSE_SHARED BFloat16 to_bfloat16(float value) {
#ifdef __CUDA_ARCH__
  return {__bfloat16_as_ushort(__float2bfloat16_rn(value))};
#else
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t rounded = (bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U;
  return {static_cast<std::uint16_t>((bits & 0x7fffffffU) > 0x7f800000U ? 0x7fc0U : rounded)};
#endif
}

}  // namespace warpfuse
