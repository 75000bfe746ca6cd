// Joins what warps, blocks and workers found for the same query, and writes the result.
#pragma once

#include "cuda/pairs.cuh"
#include "decode/cuda/work.cuh"

namespace warpfuse::cuda::decoding {

__device__ __forceinline__ float4 scaled(float4 v, float factor) {
  return {v.x * factor, v.y * factor, v.z * factor, v.w * factor};
}

__device__ __forceinline__ float4 plus_scaled(float4 sum, float4 v, float factor) {
  return {fmaf(v.x, factor, sum.x), fmaf(v.y, factor, sum.y), fmaf(v.z, factor, sum.z),
          fmaf(v.w, factor, sum.w)};
}

/// Four channels of one query, over some of its keys.
struct Piece {
  float4 weighted{};  ///< Σ e^(score - state.peak)·value
  State state{kLowest<float>, 0};

  __device__ __forceinline__ void raise_to(float peak) {
    const float factor = exp_below(state.peak, peak);
    *this = {scaled(weighted, factor), {peak, state.sum * factor}};
  }

  __device__ __forceinline__ void add(const Piece& other, float factor) {
    weighted = plus_scaled(weighted, other.weighted, factor);
    state.sum = fmaf(other.state.sum, factor, state.sum);
  }

  /// Takes in `piece_at(i)` for `Count` values of i, as far as they are before `end`.
  template <int Count, class PieceAt>
  __device__ __forceinline__ void join(int first, int step, int end, const PieceAt& piece_at) {
    Piece others[Count];
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      if (first + i * step < end) others[i] = piece_at(first + i * step);
    }
    float peak = state.peak;
    for (const Piece& other : others) peak = fmaxf(peak, other.state.peak);
    raise_to(peak);
    for (const Piece& other : others) add(other, exp_below(other.state.peak, peak));
  }

  /// Over each group of neighbouring lanes.
  __device__ __forceinline__ void join_lanes(int lanes) {
    if (lanes == 1) return;
    float peak = state.peak;
#pragma unroll 1
    for (int mask = 1; mask < lanes; mask *= 2) peak = fmaxf(peak, shuffle_xor(peak, mask));
    raise_to(peak);
#pragma unroll 1
    for (int mask = 1; mask < lanes; mask *= 2) {
      add({shuffle_xor(weighted, mask), {peak, shuffle_xor(state.sum, mask)}}, 1);
    }
  }
};

/// Where a piece's query lies in scratch.
__device__ __forceinline__ std::int64_t piece_row(const Plan& plan, int piece, int query) {
  return std::int64_t{piece} * plan.queries_in(0) + query;
}

__device__ __forceinline__ int quads_of(const Work& work) {
  return (work.problem.sizes.dim + 3) >> 2;
}

static __device__ __noinline__ void write_elements(const Attention& problem, std::int64_t start,
                                                   int head, int channel, bool skipped,
                                                   float4 values) {
#pragma unroll 1
  for (const int end = std::min(channel + 4, problem.sizes.dim); channel < end; ++channel) {
    write_out(problem, start + channel * problem.results.out.strides[3], head, channel, skipped,
              values.x);
    values = {values.y, values.z, values.w, 0};
  }
}

/// Writes the results of one query, given its State over all keys.
template <bool Plain>
class QueryWriter {
 public:
  __device__ __forceinline__ QueryWriter(const Work& work, const Destination& destination,
                                         bool skipped, State state)
      : work_(work),
        destination_(destination),
        skipped_(skipped),
        normal_(normalisation(work.problem.scoring, destination.head, state)) {}

  __device__ __forceinline__ void write(int quad, float4 weighted) const {
    const Attention& problem = work_.problem;
    const Results& results = problem.results;
    const float4 values = scaled(weighted, normal_.factor);
    const auto [x, y, z, w] = values;
    if (!Plain && !work_.plan.packed_out) {
      write_elements(problem, destination_.out, destination_.head, 4 * quad, skipped_, values);
    } else if (!Plain && problem.dtype == DType::f32) {
      reinterpret_cast<float4*>(results.out.as<float>() + destination_.out)[quad] = values;
    } else {
      reinterpret_cast<uint2*>(results.out.as<Half>() + destination_.out)[quad] =
          problem.dtype == DType::f16
              ? uint2{round_pair<Half>(x, y), round_pair<Half>(z, w)}
              : uint2{round_pair<BFloat16>(x, y), round_pair<BFloat16>(z, w)};
    }
    if (quad == 0 && results.lse.given()) {
      results.lse.as<float>()[destination_.lse] = results.lse.apply_signs(normal_.lse);
    }
  }

 private:
  const Work& work_;
  Destination destination_;
  bool skipped_;
  Normalisation normal_;
};

}  // namespace warpfuse::cuda::decoding
