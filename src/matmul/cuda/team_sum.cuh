#pragma once

#include "cuda/tiling.hpp"
#include "cuda/warp.cuh"

namespace warpfuse::matmul_family {

/// Adds up each of `values` over the lanes of a team, into lane 0. The whole block calls it.
template <class T, int N>
__device__ __forceinline__ void sum_over_team(T (&values)[N], cuda::Teams teams) {
  const int end = teams.lanes() << teams.shift;
#pragma unroll 1
  for (int mask = 1 << teams.shift; mask < min(end, cuda::kWarp); mask *= 2) {
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = values[i] + cuda::shuffle_xor(values[i], mask);
  }
  const int step = max(1 << teams.shift, cuda::kWarp);
  if (end <= step) return;

  __shared__ T shared[N][cuda::kBlock];
  __syncthreads();  // an earlier call may still be reading
#pragma unroll
  for (int i = 0; i < N; ++i) shared[i][threadIdx.x] = values[i];
  __syncthreads();
  if (teams.lane_of(threadIdx.x) != 0) return;
#pragma unroll 1
  for (int other = step; other < end; other += step) {
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = values[i] + shared[i][threadIdx.x + other];
  }
}

}  // namespace warpfuse::matmul_family
