#pragma once

#include <algorithm>
#include <cstdint>

namespace warpfuse::cpu {

inline constexpr int kCacheLine = 64;

/// For memory that will be read soon. Asking for L1 gave 60% of the bandwidth on Zen 4.
[[gnu::always_inline]] inline void prefetch_to_l2(const void* address) {
  __builtin_prefetch(address, /*rw=*/0, /*locality=*/2);
}

/// The processor does not foresee short runs that lie far apart, and would wait for each in turn.
[[gnu::always_inline]] inline void prefetch_run(const void* first, std::int64_t bytes) {
  for (std::int64_t i = 0; i < bytes + kCacheLine - 1; i += kCacheLine) {
    prefetch_to_l2(static_cast<const char*>(first) + std::min(i, bytes - 1));
  }
}

}  // namespace warpfuse::cpu
