#include "vector/cpu/index_range.hpp"

#include <atomic>

#include "cpu/block.hpp"
#include "cpu/parallel.hpp"
#include "cpu/runs.hpp"

namespace warpfuse::cpu {

bool all_in_range(const View& indices, std::int64_t extent) {
  constexpr std::int64_t kTask = kTaskBytes / sizeof(std::int64_t);
  const Runs runs(folded_in_memory_order(make_loop(indices.shape, {&indices}), /*operands=*/1));
  std::atomic<bool> in_range = true;
  parallel_ranges(runs.positions(), kTask, [&](std::int64_t begin, std::int64_t end) {
    Block<std::int64_t> blocks(operand(indices), runs.strides()[0]);
    std::int64_t margins = 0;  // negative if any margin is
    runs.for_each(begin, end, kBlockLength<std::int64_t>,
                  [&](const Offsets& at, std::int64_t count) {
                    const std::int64_t* block = blocks.read(at[0], count);
                    for (std::int64_t i = 0; i < count; ++i)
                      margins |= (block[i] + extent) | (extent - 1 - block[i]);
                  });
    if (margins < 0) in_range = false;
  });
  return in_range;
}

}  // namespace warpfuse::cpu
