// Fills the L2 cache while the kernel before this one ends, when memory would be idle. The segment
// is a guess, since that kernel may yet change the lengths.
//
// To start that early, a block must share a multiprocessor with one of its predecessor's; but two
// of the same kernel there would each get too little bandwidth. *Scouts* allow the one and not the
// other. They are extra warps, which prefetch and then leave. With them a block takes over half of
// the registers, and without them it leaves room for a whole new one.
#pragma once

#include "decode/cuda/tile_walk.cuh"

namespace warpfuse::cuda::decoding {

/// By a warp that has no scout.
template <class Walk>
__device__ __forceinline__ void prefetch_first_tiles(const Plan& plan, Walk walk) {
#pragma unroll 1
  for (int i = 0; i < plan.schedule.prefetches && walk.has_more(); ++i) {
    walk.prefetch();
    walk.advance();
  }
}

/// In its lowest bit.
__device__ __forceinline__ unsigned* recall_flag(const Plan& plan) {
  return shared_at<unsigned>(plan.shared.scouts_recalled);
}

/// Once the block's own copies are on their way.
__device__ __forceinline__ void recall_scouts(const Plan& plan) {
  if (threadIdx.x == 0) atomicOr(recall_flag(plan), 1U);
}

/// Takes every third tile, so that the warps later draw on memory all along, and not only on the L2
/// cache. It waits for each: a deep queue would hold up the predecessor's last loads.
template <class Cores>
__device__ __forceinline__ void scout(const Work& work, const Segment& segment) {
  constexpr int kPeriod = 3;
  const Plan& plan = work.plan;
  const int warp = warp_index() - kMostWarps;
  if (warp >= kMostWarps) return;  // it was there only for its registers
  TileWalk<Cores, true> walk(work, segment, warp);
  const auto skip = [&](int tiles) {
#pragma unroll 1
    for (; tiles > 0; --tiles) walk.advance();
  };
  skip(warp * kPeriod / kMostWarps);
#pragma unroll 1
  for (int i = 0; i < plan.schedule.prefetches && walk.has_more(); ++i) {
    const auto* row = reinterpret_cast<const unsigned*>(walk.prefetch());
    unsigned flags = 0;
    if (lane_index() % kTileKeys == kTileKeys - 1) {
      // Only a word that is used is waited for, so it goes into the flag's spare bits.
      flags = atomicOr(recall_flag(plan), row != nullptr ? __ldcg(row) << 1U : 0);
    }
    if (__any_sync(kAllLanes, flags % 2 == 1)) return;
    skip(kPeriod);
  }
}

}  // namespace warpfuse::cuda::decoding
