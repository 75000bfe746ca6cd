// How the tiles of a row learn the sum of all that precedes them, within one launch.
//
// The usual decoupled look-back adds up whatever its predecessors happen to have finished, so its
// rounding changes from run to run. Here the sums form a fixed tree: a node of level 0 is a tile's
// total, and a node of level n + 1 is the total of a full group of level n, published by the
// group's last tile. A tile's carry is the sum, over the levels, of its ancestor's elder siblings.
// One warp fetches each level, all at once, and no chain runs from tile to tile.
//
// A tile waits only for tiles of lower block number, which the GPU starts first.
#pragma once

#include <cstdint>
#include <cstring>

#include "core/accumulator.hpp"
#include "cuda/warp.cuh"
#include "vector/cuda/plan.hpp"

namespace warpfuse::cuda {

/// A value that one block publishes and others wait for. It starts as zeros. Each 8-byte word holds
/// 4 bytes of the value and a ready mark, so a word is never seen half-written and needs no fence.
template <class T>
class PostedValue {
 public:
  __device__ __forceinline__ void post(T value) {
    unsigned payload[2 * kPairs];
    std::memcpy(payload, &value, sizeof value);
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      asm volatile("st.relaxed.gpu.global.v2.u64 [%0], {%1, %2};" ::"l"(pairs_ + i),
                   "l"(kReady | payload[2 * i]), "l"(kReady | payload[2 * i + 1])
                   : "memory");
    }
  }

  [[nodiscard]] __device__ __forceinline__ bool try_read(T& value) const {
    unsigned payload[2 * kPairs];
    std::uint64_t ready = kReady;
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      std::uint64_t low, high;
      asm volatile("ld.relaxed.gpu.global.v2.u64 {%0, %1}, [%2];"
                   : "=l"(low), "=l"(high)
                   : "l"(pairs_ + i)
                   : "memory");
      payload[2 * i] = static_cast<unsigned>(low);
      payload[2 * i + 1] = static_cast<unsigned>(high);
      ready &= low & high;
    }
    std::memcpy(&value, payload, sizeof value);
    return ready != 0;
  }

 private:
  static constexpr int kPairs = sizeof(T) / 8;
  static constexpr std::uint64_t kReady = std::uint64_t{1} << 32U;

  ulonglong2 pairs_[kPairs];
};

/// One tile's view of its row's tree. The levels lie one after another in `nodes`.
template <class T>
class LookBack {
  static constexpr int kGroup = 1 << kLookBackLog2;
  static constexpr int kPerLane = kGroup / kWarp;

 public:
  __device__ LookBack(PostedValue<T>* nodes, unsigned tile, unsigned tiles)
      : nodes_(nodes), tile_(tile), last_tile_(tiles - 1) {}

  /// Called by the whole block, with the totals of its warps. Publishes the tile's part of the
  /// tree, fills `level_sums` with what each level adds to its carry, and returns how many levels
  /// do.
  __device__ __forceinline__ int exchange(const T* warp_totals, T* level_sums) const {
    static_assert(kWarpsPerBlock * kLookBackLog2 >= 31, "each level needs a warp");
    const int levels = (32 - __clz(tile_) + kLookBackLog2 - 1) / kLookBackLog2;
    const int warp = threadIdx.x / kWarp;
    const bool leader = threadIdx.x == 0;

    // The two lowest levels go out at once, since other tiles are already waiting for them.
    T total{};
    if (warp == 0) total = warp_sum(threadIdx.x < kWarpsPerBlock ? warp_totals[threadIdx.x] : T{});
    if (leader && publishes(0)) publish(0, total);
    __syncwarp();  // or the other lanes could spin below before the leader has published
    if (warp < levels) {
      const T elders = sum_of_elders(warp);
      if (threadIdx.x % kWarp == 0) level_sums[warp] = elders;
      total = elders + total;
      if (leader && publishes(1)) publish(1, total);
    }
    __syncthreads();

    for (int level = 2; leader && publishes(level); ++level) {
      total = level_sums[level - 1] + total;
      publish(level, total);
    }
    return levels;
  }

 private:
  /// Whether this tile completes its ancestor at `level`, and a later tile will ask for it.
  [[nodiscard]] __device__ bool publishes(int level) const {
    return tile_ != last_tile_ && __ffs(tile_ + 1) > level * kLookBackLog2;
  }

  __device__ void publish(int level, T total) const {
    level_start(level)[ancestor(level)].post(total);
  }

  /// Called by a whole warp.
  [[nodiscard]] __device__ __forceinline__ T sum_of_elders(int level) const {
    const unsigned elders = ancestor(level) % kGroup;
    const PostedValue<T>* group = level_start(level) + (ancestor(level) - elders);
    T sum;
    bool ready;
    do {
      ready = true;
      sum = pairwise_sum<kPerLane>([&](int i) {
        const unsigned sibling = i * kWarp + threadIdx.x % kWarp;
        T total{};
        if (sibling < elders) ready &= group[sibling].try_read(total);
        return total;
      });
    } while (!__all_sync(kAllLanes, ready));
    return warp_sum(sum);
  }

  [[nodiscard]] __device__ unsigned ancestor(int level) const {
    return tile_ >> (level * kLookBackLog2);
  }

  [[nodiscard]] __device__ PostedValue<T>* level_start(int level) const {
    PostedValue<T>* start = nodes_;
    for (int below = 0; below < level; ++below) start += last_tile_ >> (below * kLookBackLog2);
    return start;
  }

  PostedValue<T>* nodes_;
  unsigned tile_;
  unsigned last_tile_;
};

}  // namespace warpfuse::cuda
