// Starts a segment: prepares its new tokens in the way that their layout allows, interleaved with
// the first copies of its tiles.
#pragma once

#include "decode/cuda/packed_tokens.cuh"
#include "decode/cuda/strided_tokens.cuh"

namespace warpfuse::cuda::decoding {

/// Calls `await_inputs` before it reads any, and as late as it can. Then it calls `start_tiles`,
/// behind the first loads of the new tokens, which would otherwise queue behind the tiles. Nothing
/// is written to the caches unless that returns true.
template <class Cores, bool Plain, class Await, class Start>
__device__ __forceinline__ void prepare_new_tokens(const Work& work, const Segment& segment,
                                                   const Await& await_inputs,
                                                   const Start& start_tiles) {
  const Plan& plan = work.plan;
  NewHeads heads(work, segment);
  const auto start = [&] {
    heads.stores &= start_tiles();
    heads.write_notes<Plain>(work);
  };
  const bool packed = Cores::kOnTensorCores && (Plain || plan.packed_tokens);
  if constexpr (Cores::kOnTensorCores) {
    const int threads = warps_of<Plain>(plan) * kWarp;
    const bool copies = !Cores::kWidens && plan.copies_queries;
    const auto begin = [&] {
      await_inputs();
      if (copies) copy_queries<Cores>(work, heads, threads);
      commit_copies();
    };
    constexpr int kThreadsPerHead = TokenPack<Cores>::kThreadsPerHead;
    const int first = !packed ? heads.count : copies ? heads.queries : 0;
    if (Plain && copies && first == heads.count) {
      // A small call would feel the loop's idle steps.
      begin();
      start();
    } else {
      // Aiming reads these.
      if (work.problem.rotation.row_offsets.given()) only_await_predecessor();
      int done = first;
#pragma unroll 1
      do {
        const bool some = Plain || done < heads.count;
        // Left unset, its registers would stay reserved through all of the tiles.
        TokenPack<Cores> pack{};
        if (some) pack.aim(work, heads, done + threadIdx.x / kThreadsPerHead);
        if (done == first) {
          pack.prefetch();
          begin();
        }
        pack.load(work.problem);
        if (done == first) start();
        if (some) pack.store(work, heads.stores);
        done += threads / kThreadsPerHead;
      } while (done < heads.count);
    }
    if (copies) await_copies<kMostStages>(plan.schedule.stages);
  } else {
    await_inputs();
    start();
  }
  if constexpr (!Plain) {
    if (!packed) prepare_strided_tokens<Cores>(work, heads);
  }
}

}  // namespace warpfuse::cuda::decoding
