// Hopper's tensor cores, which four warps drive together, with both factors in shared memory.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/half.hpp"

namespace warpfuse::cuda {

inline constexpr int kWarpgroup = 128;

#if __CUDA_ARCH__ >= 900

/// Of lines of 128 swizzled bytes, one after the other, as `copy_box` leaves them. Where lines run
/// across the depth, the next 64 rows or columns are `box_bytes` on.
__device__ __forceinline__ std::uint64_t matrix_descriptor(unsigned address, unsigned box_bytes) {
  constexpr std::uint64_t kEightLines = 1024 / 16;
  constexpr std::uint64_t kSwizzle128 = 1;
  return (address & 0x3ffffU) / 16 | box_bytes / 16 << 16U | kEightLines << 32U |
         kSwizzle128 << 62U;
}

/// Before the first product on registers that other instructions have used.
__device__ __forceinline__ void begin_products() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

/// Closes a group of products.
__device__ __forceinline__ void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits for all but the latest `Pending` groups.
template <int Pending>
__device__ __forceinline__ void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Keeps the compiler from moving a use of `sums` across the wait for them.
template <int Squares>
__device__ __forceinline__ void pin(float (&sums)[Squares][4]) {
#pragma unroll
  for (int i = 0; i < 4 * Squares; ++i) asm volatile("" : "+f"(sums[i / 4][i % 4])::"memory");
}

#define WARPFUSE_SQUARE(j) "+f"(sums[j][0]), "+f"(sums[j][1]), "+f"(sums[j][2]), "+f"(sums[j][3])
#define WARPFUSE_SQUARES(j) \
  WARPFUSE_SQUARE(j), WARPFUSE_SQUARE(j + 1), WARPFUSE_SQUARE(j + 2), WARPFUSE_SQUARE(j + 3)
#define WARPFUSE_PRODUCT(type)                                                               \
  asm volatile(                                                                              \
      "{ .reg .pred p; setp.ne.b32 p, %66, 0; "                                              \
      "wgmma.mma_async.sync.aligned.m64n128k16.f32." type "." type                           \
      " {"                                                                                   \
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18," \
      " %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, "    \
      "%35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51," \
      " %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, %64, %65, p, 1, 1, "    \
      "%67, %68; }"                                                                          \
      : WARPFUSE_SQUARES(0), WARPFUSE_SQUARES(4), WARPFUSE_SQUARES(8), WARPFUSE_SQUARES(12)  \
      : "l"(a), "l"(b), "r"(static_cast<int>(adds)), "n"(int{kAcrossA}), "n"(int{kAcrossB}))

/// Starts sums (64×128) = a (64×16) · b (16×128), plus the old sums if it `adds`. Each warp holds
/// 16 rows, laid out as `multiply_add`'s. A factor is *across* if its lines do not run along the
/// depth.
template <class Element, bool kAcrossA, bool kAcrossB>
__device__ __forceinline__ void start_product(float (&sums)[16][4], std::uint64_t a,
                                              std::uint64_t b, bool adds) {
  if constexpr (std::is_same_v<Element, BFloat16>) {
    WARPFUSE_PRODUCT("bf16");
  } else {
    WARPFUSE_PRODUCT("f16");
  }
}

#undef WARPFUSE_PRODUCT
#undef WARPFUSE_SQUARES
#undef WARPFUSE_SQUARE

/// A whole warpgroup gives registers up, or waits to take them, until each thread has `Count`.
template <int Count>
__device__ __forceinline__ void give_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}
template <int Count>
__device__ __forceinline__ void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

#endif

}  // namespace warpfuse::cuda
