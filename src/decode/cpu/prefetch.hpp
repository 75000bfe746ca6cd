// How the kernels ask for memory before they read it.
#pragma once

#include <hwy/base.h>

#include "cpu/cache.hpp"
#include "decode/cpu/kernels.hpp"

namespace warpfuse::cpu::attention {

template <int Lines>
HWY_INLINE void fetch_lines(const std::byte* first) {
  for (int i = 0; i < Lines; ++i) prefetch_to_l2(first + i * kCacheLine);
}

/// Asks for what is upcoming, spread evenly over `shares` shares of a kernel's work.
class Prefetcher {
 public:
  Prefetcher(const Upcoming& upcoming, int shares) : upcoming_(upcoming), shares_(shares) {}

  HWY_INLINE void fetch(int shares = 1) {
    for (credit_ += shares * upcoming_.runs.count; credit_ >= shares_; credit_ -= shares_) {
      const std::byte* run = upcoming_.runs.base + *upcoming_.runs.offsets++;
      const std::byte* end = run + upcoming_.run_bytes;
      for (; end - run >= 4 * kCacheLine; run += 4 * kCacheLine) fetch_lines<4>(run);
      for (; run < end; run += kCacheLine) fetch_lines<1>(run);
    }
  }

 private:
  Upcoming upcoming_;
  int shares_;
  int credit_ = 0;
};

/// For a kernel that reads a Stream row by row. On Zen 4, 2 KiB ahead was up to 25% faster than a
/// whole tile ahead.
template <int RowBytes>
HWY_INLINE void prefetch_past(const Stream& stream, int key) {
  constexpr int kRowsAhead = std::min<int>(ceil_div(2048, RowBytes), kTileKeys);
  const Rows& rows = key + kRowsAhead < kTileKeys ? stream.rows : stream.following;
  const int row = (key + kRowsAhead) % kTileKeys;
  if (row < rows.count) fetch_lines<ceil_div(RowBytes, kCacheLine)>(rows.base + rows.offsets[row]);
}

}  // namespace warpfuse::cpu::attention
