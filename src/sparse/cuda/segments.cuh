// Sums over runs of neighbouring lanes.
#pragma once

#include "cuda/warp.cuh"

namespace warpfuse::sparse_family {

/// The sum of this lane's value and those before it, back to the nearest lane that `starts` a run.
template <class T>
__device__ __forceinline__ T running_sum_within(unsigned starts, T value) {
  const int lane = threadIdx.x % cuda::kWarp;
  const int reach = min(lane, __clz(starts << (cuda::kWarp - 1 - lane)));
#pragma unroll
  for (int delta = 1; delta < cuda::kWarp; delta *= 2) {
    const T earlier = cuda::shuffle_up(value, delta);
    if (delta <= reach) value = earlier + value;
  }
  return value;
}

}  // namespace warpfuse::sparse_family
