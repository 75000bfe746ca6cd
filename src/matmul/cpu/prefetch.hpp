// A kernel visits a batch of small matrices in an order that the processor does not foresee. So it
// fetches the next block into L2 itself, a little with each tile of registers.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/integer_math.hpp"
#include "cpu/cache.hpp"
#include "matmul/cpu/block.hpp"

namespace warpfuse::cpu::matmul {

/// Fetches `kWidth` columns of as many rows of b again as `depth` has.
template <int kWidth, class Stored>
void prefetch_next_rows(const Stored* b, const Dim& depth) {
  for (std::int64_t k = depth.size; k < 2 * depth.size; ++k) {
    for (int column = 0; column < kWidth; column += kCacheLine / sizeof(Stored)) {
      prefetch_to_l2(b + k * depth.strides[kB] + column);
    }
  }
}

class Prefetcher {
 public:
  /// Spreads the share of columns [first, first + columns) over `turns` calls of `take_turn`.
  Prefetcher(const Block& block, std::int64_t first, std::int64_t columns, std::int64_t turns) {
    const std::int64_t most = std::ranges::max(block.upcoming, {}, &Upcoming::bytes).bytes;
    if (most == 0) return;
    lines_ = ceil_div(most * columns, block.columns.size * turns * kCacheLine);
    for (const Slot slot : {kOut, kA, kB}) {
      const auto [start, bytes] = block.upcoming[slot];
      next_[slot] = start + bytes * first / block.columns.size;
      steps_[slot] = ceil_div(bytes * columns, block.columns.size * turns * lines_);
    }
  }

  void take_turn() {
    for (std::int64_t line = 0; line < lines_; ++line) {
      for (const Slot slot : {kOut, kA, kB}) {
        prefetch_to_l2(next_[slot]);
        next_[slot] += steps_[slot];
      }
    }
  }

 private:
  std::int64_t lines_ = 0;
  std::array<const char*, 3> next_{};
  std::array<std::int64_t, 3> steps_{};
};

}  // namespace warpfuse::cpu::matmul
