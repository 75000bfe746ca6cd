// Two 16-bit floats in one register.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/float8.hpp"
#include "core/half.hpp"

namespace warpfuse::cuda {

/// Two values, rounded in one instruction.
template <class Stored>
__device__ __forceinline__ std::uint32_t round_pair(float low, float high) {
  std::uint32_t word;
  if constexpr (std::is_same_v<Stored, Half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
}

template <class Stored>
__device__ __forceinline__ float2 to_floats(std::uint32_t pair) {
  return {to_float(Stored{static_cast<std::uint16_t>(pair)}),
          to_float(Stored{static_cast<std::uint16_t>(pair >> 16U)})};
}

template <class Stored>
__device__ __forceinline__ std::uint32_t add_pairs(std::uint32_t a, std::uint32_t b) {
  if constexpr (std::is_same_v<Stored, Half>) {
    asm("add.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    // sm_80 has no addition for bf16.
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(0x3f803f80U), "r"(b));
  }
  return a;
}

/// Bytes 2·Which and 2·Which + 1 of `word`, each an int8 or a Float8, as halves. It is exact.
template <class Stored, int Which>
__device__ __forceinline__ std::uint32_t widen_pair(std::uint32_t word) {
  std::uint32_t halves;
  if constexpr (std::is_same_v<Stored, std::int8_t>) {
    // The half 0x6400 + n is 1024 + n, and here n is the value plus 128.
    const std::uint32_t biased =
        __byte_perm(word ^ 0x80808080U, 0x64, Which == 0 ? 0x4140 : 0x4342);
    asm("sub.f16x2 %0, %1, %2;" : "=r"(halves) : "r"(biased), "r"(0x64806480U));
  } else {
#if __CUDA_ARCH__ >= 890
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;"
        : "=r"(halves)
        : "h"(static_cast<std::uint16_t>(word >> (16 * Which))));
#else
    // As in to_float(Float8).
    const std::uint32_t spread = __byte_perm(word, 0, Which == 0 ? 0x1404 : 0x3424);
    const std::uint32_t size = spread >> 1U & 0x3f803f80U;
    const std::uint32_t nan = (size + 0x00800080U) & 0x40004000U;
    asm("mul.f16x2 %0, %1, %2;"
        : "=r"(halves)
        : "r"((spread & 0x80008000U) | size | nan), "r"(0x5c005c00U));
#endif
  }
  return halves;
}

}  // namespace warpfuse::cuda
