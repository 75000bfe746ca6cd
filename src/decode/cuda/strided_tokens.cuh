// Prepares new tokens of any layout and dtype. A warp takes one head of one token at a time.
#pragma once

#include "decode/cuda/channel_pairs.cuh"
#include "decode/cuda/new_heads.cuh"

namespace warpfuse::cuda::decoding {

template <class Stored, int Dim, int Count>
__device__ __forceinline__ void append_pairs(const Work& work, const NewHead& head, bool stores,
                                             const Pair (&pairs)[Count]) {
  const Token& token = head.token;
  const Attention& problem = work.problem;
  const Cache& cache = head.is_key ? problem.k_cache : problem.v_cache;
  const Place place = place_to_append(problem.placement, token.row, token.slot);
  const float scale = scale_of(cache, token.head);
  Stored* own = appended_head<Stored, Dim>(work.plan, token.token, head.is_key);
  Stored* cached =
      cache.values.as<Stored>() + cache.values.offset(place.row, token.head, place.slot);
  for (const Pair& pair : pairs) {
    for (int side = 0; side < 2; ++side) {
      const int channel = pair.channel[side];
      const bool kept = place.exists() && channel < problem.sizes.dim;
      const Stored element = kept ? encoded<Stored>(pair.value[side], scale) : Stored{};
      own[channel] = element;
      if (kept && stores) cached[channel_offset<Stored>(cache, channel)] = element;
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
      append_pairs<typename Cores::Stored, Cores::kDim>(work, head, heads.stores, pairs);
    }
  }
}

}  // namespace warpfuse::cuda::decoding
