// Prepares new tokens of any layout and dtype. A warp takes one head of one token at a time.
#pragma once

#include "decode/cuda/new_heads.cuh"
#include "decode/cuda/tiles.cuh"
#include "decode/tokens.hpp"

namespace warpfuse::cuda::decoding {

template <class Stored, int Dim, int Count>
__device__ __forceinline__ void append_pairs(const Work& work, const NewHead& head, int chunk,
                                             const Pair (&pairs)[Count]) {
  const Token& token = head.token;
  const bool is_key = head.is_key;
  using Layout = Tile<Stored, Dim>;
  const Attention& problem = work.problem;
  const Cache& cache = is_key ? problem.k_cache : problem.v_cache;
  const Place place = place_to_append(problem.placement, token.row, token.slot);
  const float scale = scale_of(cache, token.head);
  char* tile = shared_at(work.plan.shared.appended + (is_key ? 0 : Layout::kBytes));
  const bool interleaved = is_key && work.plan.fetch_keys == Fetch::interleaved;
  Stored* cached =
      cache.values.as<Stored>() + cache.values.offset(place.row, token.head, place.slot);
  for (const Pair& pair : pairs) {
    for (int side = 0; side < 2; ++side) {
      const int channel = pair.channel[side];
      const bool kept = place.exists() && channel < problem.sizes.dim;
      const Stored element = kept ? encoded<Stored>(pair.value[side], scale) : Stored{};
      Layout::at(tile, token.token, channel, interleaved) = element;
      if (kept && chunk == 0) cached[channel_offset<Stored>(cache, channel)] = element;
    }
  }
}

/// Kept out of line, so that the usual case is short.
template <class Cores>
__device__ __noinline__ void prepare_strided_tokens(const Work& work, NewHeads heads) {
  const Attention& problem = work.problem;
#pragma unroll 1
  for (int index = warp_index(); index < heads.count; index += work.plan.schedule.warps) {
    const NewHead head = heads.at(work, index);
    Pair pairs[Cores::kDim / (2 * kWarp)];
    Cores::visit_queries(problem.dtype, [&]<class Value>(Tag<Value>) {
      prepare_pairs<Value>(problem, head.source(problem), head.token, head.rotates(), lane_index(),
                           kWarp, pairs);
    });
    if (head.is_query) {
      const float factor = Cores::put_query(shared_at(0), index, pairs);
      if (lane_index() == 0) notes_of(work.plan, index).factor = factor;
    } else {
      append_pairs<typename Cores::Stored, Cores::kDim>(work, head, heads.assignment.chunk, pairs);
    }
  }
}

}  // namespace warpfuse::cuda::decoding
