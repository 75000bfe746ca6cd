// Shuffles of any plain type, and what is built on them. All 32 lanes must take part.
#pragma once

#include "cuda/tiling.hpp"

namespace warpfuse::cuda {

inline constexpr unsigned kAllLanes = 0xffffffffU;

template <class T, class Shuffle>
__device__ __forceinline__ T shuffle_words(T value, Shuffle shuffle) {
  static_assert(sizeof(T) % 4 == 0);
  struct Words {
    unsigned word[sizeof(T) / 4];
  };
  auto words = __builtin_bit_cast(Words, value);
#pragma unroll
  for (unsigned i = 0; i < sizeof(T) / 4; ++i) words.word[i] = shuffle(words.word[i]);
  return __builtin_bit_cast(T, words);
}

/// From a lane of this thread's group of `lanes`.
template <class T>
__device__ __forceinline__ T shuffle(T value, int lane, int lanes = kWarp) {
  return shuffle_words(value,
                       [=](unsigned word) { return __shfl_sync(kAllLanes, word, lane, lanes); });
}

/// Tells the compiler that a warp's lanes agree on a value.
template <class T>
__device__ __forceinline__ T uniform(T value) {
  return shuffle(value, 0);
}

__device__ __forceinline__ int lane_index() { return threadIdx.x % kWarp; }
__device__ __forceinline__ int warp_index() { return uniform(threadIdx.x / kWarp); }

template <class T>
__device__ __forceinline__ T shuffle_down(T value, int delta) {
  return shuffle_words(value,
                       [=](unsigned word) { return __shfl_down_sync(kAllLanes, word, delta); });
}

template <class T>
__device__ __forceinline__ T shuffle_up(T value, int delta) {
  return shuffle_words(value,
                       [=](unsigned word) { return __shfl_up_sync(kAllLanes, word, delta); });
}

template <class T>
__device__ __forceinline__ T shuffle_xor(T value, int mask) {
  return shuffle_words(value,
                       [=](unsigned word) { return __shfl_xor_sync(kAllLanes, word, mask); });
}

/// Every lane gets the warp's pairwise sum, with the same bits.
template <class T>
__device__ __forceinline__ T warp_sum(T value) {
#pragma unroll
  for (int mask = kWarp / 2; mask > 0; mask /= 2) value = value + shuffle_xor(value, mask);
  return value;
}

/// Of this lane's value and those of the lanes before it.
template <class T>
__device__ __forceinline__ T warp_running_sum(T value) {
#pragma unroll
  for (int delta = 1; delta < kWarp; delta *= 2) {
    const T earlier = shuffle_up(value, delta);
    if (static_cast<int>(threadIdx.x % kWarp) >= delta) value = earlier + value;
  }
  return value;
}

}  // namespace warpfuse::cuda
