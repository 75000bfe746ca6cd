// Joins what warps, blocks and workers found for the same query, and writes the result.
#pragma once

#include "cuda/pairs.cuh"
#include "decode/cuda/work.cuh"

namespace warpfuse::cuda::decoding {

/// Four channels of one query, over some of its keys.
struct Piece {
  float4 weighted{};  ///< Σ e^(score - state.peak)·value
  State state{kLowest<float>, 0};

  __device__ __forceinline__ void scale(float factor) {
    weighted = {weighted.x * factor, weighted.y * factor, weighted.z * factor, weighted.w * factor};
  }

  __device__ __forceinline__ void raise_to(float peak) {
    const float factor = exp_below(state.peak, peak);
    scale(factor);
    state = {peak, state.sum * factor};
  }

  /// Both have the same peak.
  __device__ __forceinline__ void add(const Piece& other) {
    weighted = {weighted.x + other.weighted.x, weighted.y + other.weighted.y,
                weighted.z + other.weighted.z, weighted.w + other.weighted.w};
    state.sum += other.state.sum;
  }

  /// Takes in `piece_at(i)` for i from `first` to `end`, a few loads at a time.
  template <class PieceAt>
  __device__ __forceinline__ void join(int first, int step, int end, const PieceAt& piece_at) {
    constexpr int kInFlight = 4;
#pragma unroll 1
    for (; first < end; first += kInFlight * step) {
      Piece others[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i * step < end) others[i] = piece_at(first + i * step);
      }
      float peak = state.peak;
      for (const Piece& other : others) peak = fmaxf(peak, other.state.peak);
      raise_to(peak);
      for (Piece& other : others) {
        other.raise_to(peak);
        add(other);
      }
    }
  }

  /// Over each group of neighbouring lanes.
  __device__ __forceinline__ void join_lanes(int lanes) {
    float peak = state.peak;
#pragma unroll 1
    for (int mask = 1; mask < lanes; mask *= 2) peak = fmaxf(peak, shuffle_xor(peak, mask));
    raise_to(peak);
#pragma unroll 1
    for (int mask = 1; mask < lanes; mask *= 2)
      add({shuffle_xor(weighted, mask), {peak, shuffle_xor(state.sum, mask)}});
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

/// `whole` covers all of the query's keys.
__device__ __forceinline__ void finish(const Work& work, const Assignment& assignment, bool skipped,
                                       int query, int quad, Piece whole) {
  const Attention& problem = work.problem;
  const Results& results = problem.results;
  const auto [token, head] = query_of(work.plan, assignment, query);
  const Normalisation normal = normalisation(problem.scoring, head, whole.state);
  whole.scale(normal.factor);
  const std::int64_t start = results.out.offset(assignment.row, token, head);
  const auto [x, y, z, w] = whole.weighted;
  if (!work.plan.packed_out) {
    write_elements(problem, start, head, 4 * quad, skipped, whole.weighted);
  } else if (problem.dtype == DType::f32) {
    reinterpret_cast<float4*>(results.out.as<float>() + start)[quad] = whole.weighted;
  } else {
    reinterpret_cast<uint2*>(results.out.as<Half>() + start)[quad] =
        problem.dtype == DType::f16 ? uint2{round_pair<Half>(x, y), round_pair<Half>(z, w)}
                                    : uint2{round_pair<BFloat16>(x, y), round_pair<BFloat16>(z, w)};
  }
  if (quad == 0 && results.lse.given()) write_lse(results, assignment.row, token, head, normal.lse);
}

}  // namespace warpfuse::cuda::decoding
