#pragma once

#include <algorithm>
#include <cstdint>

#include "core/integer_math.hpp"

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

/// Deals a range among a kernel's first blocks, which may be resident while the predecessor runs.
class Portions {
 public:
  Portions(int bytes, std::int64_t blocks)
      : bytes_(bytes),
        portion_(static_cast<int>(
            round_up(ceil_div(bytes, std::clamp<std::int64_t>(blocks, 1, kMostBlocks)), 128))) {}

  /// By one thread of each block.
  __device__ __forceinline__ void prefetch(const void* range) const {
    if (blockIdx.x >= kMostBlocks) return;
    const int first = blockIdx.x * portion_;
    prefetch_range_to_l2(static_cast<const char*>(range) + first, min(portion_, bytes_ - first));
  }

 private:
  static constexpr int kMostBlocks = 256;

  int bytes_;
  int portion_;
};

}  // namespace warpfuse::cuda
