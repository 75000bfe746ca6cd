#pragma once

#include <cstdint>

namespace warpfuse::cuda {

/// The whole 16-byte words of a range, by one thread. It does nothing before Hopper.
__device__ __forceinline__ void prefetch_range_to_l2(const void* address, int bytes) {
#if __CUDA_ARCH__ >= 900
  const int lead = static_cast<int>(-reinterpret_cast<std::uintptr_t>(address) % 16);
  if (bytes < lead + 16) return;
  const char* first = static_cast<const char*>(address) + lead;
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(first),
               "r"((bytes - lead) & ~15));
#endif
}

}  // namespace warpfuse::cuda
