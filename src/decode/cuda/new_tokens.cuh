// A block prepares its queries, and any key and value to append, while its first tiles arrive.
#pragma once

#include "decode/cuda/segments.cuh"
#include "decode/cuda/tiles.cuh"
#include "decode/tokens.hpp"

namespace warpfuse::cuda::decoding {

/// The appended tokens form a tile of their own in shared memory, so nothing waits for the cache.
template <class Stored, int Dim, int Count>
__device__ __forceinline__ void append(const Work& work, const Segment& segment, const Token& token,
                                       bool is_key, const Pair (&pairs)[Count], char* shared) {
  using Layout = Tile<Stored, Dim>;
  const Attention& problem = work.problem;
  const Cache& cache = is_key ? problem.k_cache : problem.v_cache;
  const Place place = place_to_append(problem.placement, token.row, token.slot);
  const float scale = scale_of(cache, token.head);
  char* tile = shared + work.plan.shared.appended + (is_key ? 0 : Layout::kBytes);
  const bool interleaved = is_key && work.plan.fetch_keys == Fetch::interleaved;
  Stored* cached =
      cache.values.as<Stored>() + cache.values.offset(place.row, token.head, place.slot);
  for (const Pair& pair : pairs) {
    for (int side = 0; side < 2; ++side) {
      const int channel = pair.channel[side];
      const bool kept = place.exists() && channel < problem.sizes.dim;
      const Stored element = kept ? encoded<Stored>(pair.value[side], scale) : Stored{};
      Layout::at(tile, token.token, channel, interleaved) = element;
      if (kept && segment.chunk == 0) cached[channel_offset<Stored>(cache, channel)] = element;
    }
  }
}

template <int Count>
struct LanePairs {
  Pair pairs[Count];
};

template <class Value, bool Dense, int Count>
__device__ __forceinline__ LanePairs<Count> lane_pairs(const Attention& problem,
                                                       const Projection& source, Token token,
                                                       bool rotates) {
  LanePairs<Count> own;
  prepare_pairs<Value, Dense>(problem, source, token, rotates, lane_index(), kWarp, own.pairs);
  return own;
}

/// Kept out of line, so that the usual case is short.
template <class Value, int Count>
__device__ __noinline__ LanePairs<Count> lane_pairs_of_any_layout(const Attention& problem,
                                                                  const Projection& source,
                                                                  Token token, bool rotates) {
  return lane_pairs<Value, false, Count>(problem, source, token, rotates);
}

/// A warp takes one head of one token at a time.
template <class Cores>
__device__ __forceinline__ void prepare_new_tokens(const Work& work, const Segment& segment,
                                                   char* shared) {
  const Attention& problem = work.problem;
  const Scoring& scoring = problem.scoring;
  const int queries = work.plan.queries_in(segment.chunk);
  const int heads = queries + (segment.appends ? 2 * problem.sizes.tokens : 0);
#pragma unroll 1
  for (int index = warp_index(); index < heads; index += work.plan.schedule.warps) {
    const bool is_query = index < queries;
    const bool is_key = !is_query && (index - queries) % 2 == 0;
    const auto [t, head] = is_query ? query_of(work.plan, segment, index)
                                    : Query{(index - queries) / 2, segment.kv_head};
    const Token token{segment.row, t, head, segment.span.first_query + t};
    constexpr int kCount = Cores::kDim / (2 * kWarp);
    const Projection& source = is_query ? problem.q : is_key ? problem.k : problem.v;
    const auto [pairs] = Cores::visit_queries(problem.dtype, [&]<class Value>(Tag<Value>) {
      return work.plan.dense_tokens
                 ? lane_pairs<Value, true, kCount>(problem, source, token, is_query || is_key)
                 : lane_pairs_of_any_layout<Value, kCount>(problem, source, token,
                                                           is_query || is_key);
    });
    if (!is_query) {
      append<typename Cores::Stored, Cores::kDim>(work, segment, token, is_key, pairs, shared);
      continue;
    }
    const float scale = Cores::put_query(shared, index, pairs) * scoring.scale *
                        scale_of(problem.k_cache, segment.kv_head);
    if (lane_index() != 0) continue;
    QueryNotes& notes = reinterpret_cast<QueryNotes*>(shared + work.plan.shared.notes)[index];
    notes.scale = scale;
    notes.slot = token.slot;
    if (!work.plan.adjusts_scores) continue;
    const Array<1>& slopes = scoring.alibi_slopes;
    notes.slope = slopes.given() ? read_real(slopes, slopes.offset(head)) : 0;
    notes.mask_offset = scoring.mask.offset(segment.row, t, head);
    notes.bias_offset = scoring.bias.offset(segment.row, t, head);
  }
}

}  // namespace warpfuse::cuda::decoding
