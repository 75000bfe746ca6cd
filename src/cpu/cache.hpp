#pragma once

namespace warpfuse::cpu {

inline constexpr int kCacheLine = 64;

/// For memory that will be read soon. Asking for L1 gave 60% of the bandwidth on Zen 4.
[[gnu::always_inline]] inline void prefetch_to_l2(const void* address) {
  __builtin_prefetch(address, /*rw=*/0, /*locality=*/2);
}

}  // namespace warpfuse::cpu
