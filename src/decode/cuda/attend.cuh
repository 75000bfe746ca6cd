// The attention kernel.
//
// A decode step reads each key once and does little with it, so all that matters is to keep memory
// busy. Each warp runs a pipeline of its own: it copies tiles of 16 keys and values into its part
// of shared memory a few ahead, and multiplies each by all of the unit's queries. Warps meet only
// at the ends of a segment: to share the queries, and to join their results.
#pragma once

#include "decode/cuda/deliver.cuh"
#include "decode/cuda/fetch.cuh"
#include "decode/cuda/new_tokens.cuh"
#include "decode/cuda/prefetch.cuh"
#include "decode/cuda/share.cuh"

namespace warpfuse::cuda::decoding {

/// Moves `share` past the segment. If that is `guessed`, the kernel before may still be running, so
/// the lengths and pages are read again while the first tiles arrive. Should they differ, this
/// corrects `share` and returns false.
template <class Cores, Route Way>
__device__ __forceinline__ bool attend_to_segment(const Work& work, const Segment& segment,
                                                  Share<Way>& share, bool guessed) {
  using Stored = typename Cores::Stored;
  constexpr bool kPlain = Way != Route::general;
  constexpr int kStageBytes = 2 * Tile<Stored, Cores::kDim>::kBytes;
  const Attention& problem = work.problem;
  const Plan& plan = work.plan;
  const int warp = warp_index();
  const int first_stage = plan.shared.warps + warp * plan.shared.per_warp;
  const int stages_end = first_stage + plan.schedule.stages * kStageBytes;

  // The next kernel starts a few rounds before the end, and its prefetches then fill the time in
  // which memory would be idle.
  const int admit_at = segment.end - plan.schedule.lead * segment.step;

  const TileWalk<Cores, kPlain> walk(work, segment, warp);
  if (guessed && (kPlain || plan.whole_tiles) && !plan.schedule.scouts && starts_early())
    prefetch_first_tiles(plan, walk);
  TileFetcher<Cores, kPlain> fetcher(walk);
  const auto refill = [&](int stage) {
    if (fetcher.has_more()) {
      fetcher.fetch(stage);
      fetcher.advance();
    }
    commit_copies();
  };

  IntegerWords first_length{};
  IntegerWords first_entry{};
  const auto await_inputs = [&] {
    if (guessed) {
      only_await_predecessor();
      first_length = share.first_length(work);
      first_entry = fetcher.table_entry();
      if (share.by_workers(work)) WorkerShare::clear_split(work);
    }
    if (segment.last && segment.first >= admit_at) admit_successor();
  };
  bool right = true;
  prepare_new_tokens<Cores, kPlain>(work, segment, await_inputs, [&] {
#pragma unroll 1
    for (int stage = first_stage; stage < stages_end; stage += kStageBytes) refill(stage);
    if (guessed) right = share.confirm(work, first_length) && fetcher.confirm(first_entry);
    return right;
  });
  if constexpr (kMayHaveScouts<Cores, kPlain>) recall_scouts(plan);
  const bool scaled = !kPlain || Cores::kWidens;
  const float key_scale = scaled ? scale_of(problem.k_cache, segment.kv_head) : 1;
  const float value_scale = scaled ? scale_of(problem.v_cache, segment.kv_head) : 1;
  if (!sync_warps_and<kPlain>(right)) {
    await_copies<0>(0);
    return false;
  }
  share.advance(work, segment);

  WarpAttention<Cores, kPlain> attention(work, segment, warp, problem.scoring.scale * key_scale);
  int stage = first_stage;
#pragma unroll 1
  for (int position = segment.first + warp * kTileKeys; position < segment.end;
       position += segment.step) {
    if (segment.last && position >= admit_at) admit_successor();
    attention.add(shared_at(stage), position, [&] {
      await_copies<kMostStages - 1>(plan.schedule.stages - 1);
      __syncwarp();
    });
    __syncwarp();
    refill(stage);
    stage = stage + kStageBytes < stages_end ? stage + kStageBytes : first_stage;
  }
  if (segment.last) admit_successor();
  attention.leave(shared_at<float>(first_stage));
  sync_warps<kPlain>();
  deliver<Cores::kDim, Way>(work, segment, value_scale);
  return true;
}

/// As a bound, it leaves registers for several blocks, or for one with scouts.
template <class Cores, Route Way>
constexpr int most_threads() {
  return kShapeOf<Cores>.most_blocks(Way != Route::general) * kMostWarps * kWarp;
}

template <class Cores, Route Way>
__global__ void __launch_bounds__(most_threads<Cores, Way>(), 1)
attend(const __grid_constant__ Work work) {
  constexpr bool kPlain = Way != Route::general;
  const Plan& plan = work.plan;
  Share<Way> share;
  const IntegerWords first_length = share.first_length(work);
#if __CUDA_ARCH__ >= 900
  if (!share.by_workers(work) && plan.schedule.cluster_log2 > 0)
    ClusterInbox<Cores::kDim>(plan, assignment_in_cluster(plan).chunk).open();
#endif
#pragma unroll 1
  for (int offset = threadIdx.x * kPackBytes; offset < plan.shared.notes;
       offset += blockDim.x * kPackBytes) {
    *shared_at<uint4>(offset) = {};
  }
  __syncthreads();

  share.guess(work, first_length);
  Segment segment = share.segment(work);
  if constexpr (kMayHaveScouts<Cores, kPlain>) {
    if (threadIdx.x >= kMostWarps * kWarp) return scout<Cores>(work, segment);
  }
#pragma unroll 1
  for (bool guessed = true;; guessed = false) {
    const bool done = attend_to_segment<Cores, Way>(work, segment, share, guessed);
    if (done ? segment.last : !share.has_more(work)) return;
    segment = share.segment(work);
    sync_warps<kPlain>();
  }
}

template <class Cores>
auto kernel_for(const Plan& plan) {
  if constexpr (Cores::kOnTensorCores) {
    if (plan.plain) {
      return plan.schedule.workers > 0 ? attend<Cores, Route::plain_workers>
                                       : attend<Cores, Route::plain_clusters>;
    }
  }
  return attend<Cores, Route::general>;
}

template <template <class, int, int> class Cores, class Stored, int MostQueryTiles>
void launch_attend(const Launcher& launch, const Work& work) {
  const Plan& plan = work.plan;
  const auto launch_if = [&]<int Dim, int QueryTiles>() {
    if constexpr (QueryTiles <= MostQueryTiles &&
                  KernelShape{Dim, QueryTiles}.accumulators() <= kMostAccumulators) {
      if (plan.shape.dim != Dim || plan.shape.query_tiles != QueryTiles) return;
      const Schedule& schedule = plan.schedule;
      const auto kernel = kernel_for<Cores<Stored, Dim, QueryTiles>>(plan);
      const int threads =
          schedule.scouts ? threads_with_scouts(registers_of(kernel)) : schedule.warps * kWarp;
      // The next call's scouts start beside this call's block, if its shared memory is set aside.
      const Grid grid{.blocks = plan.blocks(),
                      .cluster = 1 << schedule.cluster_log2,
                      .shared_bytes = plan.shared.total,
                      .threads = threads,
                      .shared_percent = schedule.scouts ? 100 : 0};
      launch(kernel, grid, work);
    }
  };
  [&]<int... Shape>(std::integer_sequence<int, Shape...>) {
    (launch_if.template operator()<(64 << Shape / 3), (1 << Shape % 3)>(), ...);
  }
  (std::make_integer_sequence<int, 9>{});
}

}  // namespace warpfuse::cuda::decoding
