// A team's tile in registers. Each warp has 16 rows, in squares of 8 columns, laid out as the
// tensor cores leave them: element e of a square is in this thread's row e / 2 and column e % 2.
#pragma once

#include "core/element.hpp"
#include "cuda/pairs.cuh"
#include "cuda/warp.cuh"
#include "pair_attention/cuda/tuning.hpp"

namespace warpfuse::pair_attention {

inline constexpr int kSquares = kTile / 8;

using Scores = float[kSquares][4];
/// Scores rounded to 16 bits, as the left factors of four products.
using Weights = unsigned[kSquares / 2][4];

/// In the tile. `half` is 0 or 1.
__device__ __forceinline__ int thread_row(int half = 0) {
  return threadIdx.x % kTeam / cuda::kWarp * 16 + threadIdx.x % cuda::kWarp / 4 + 8 * half;
}

/// The first of two in each square.
__device__ __forceinline__ int thread_column() { return threadIdx.x % 4 * 2; }

/// Calls `f(square, element)`.
template <int Squares = kSquares, class F>
__device__ __forceinline__ void for_each_element(const F& f) {
#pragma unroll
  for (int i = 0; i < 4 * Squares; ++i) f(i / 4, i % 4);
}

/// Joins a value over the four threads that share a row.
template <class Join>
__device__ __forceinline__ float over_row(float value, const Join& join) {
  value = join(value, cuda::shuffle_xor(value, 1));
  return join(value, cuda::shuffle_xor(value, 2));
}

__device__ __forceinline__ float row_sum(float value) {
  return over_row(value, [](float a, float b) { return a + b; });
}

template <class Stored>
__device__ __forceinline__ void round_square(Weights& weights, int square,
                                             const float (&values)[4]) {
  weights[square / 2][square % 2 * 2] = cuda::round_pair<Stored>(values[0], values[1]);
  weights[square / 2][square % 2 * 2 + 1] = cuda::round_pair<Stored>(values[2], values[3]);
}

}  // namespace warpfuse::pair_attention
