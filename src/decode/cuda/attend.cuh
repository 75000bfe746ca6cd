// The attention kernel.
//
// A decode step reads each key once and does little with it, so all that matters is to keep memory
// busy. Each warp runs a pipeline of its own: it copies tiles of 16 keys and values into its part
// of shared memory a few ahead, and multiplies each by all of the unit's queries. Warps meet only
// at the ends of a segment: to share the queries, and to join their results. Those go to `out`, to
// the other blocks of the cluster, or to scratch for the second kernel.
#pragma once

#include "cuda/mailbox.cuh"
#include "decode/cuda/fetch.cuh"
#include "decode/cuda/new_tokens.cuh"
#include "decode/cuda/pieces.cuh"
#include "decode/cuda/warp_attention.cuh"

namespace warpfuse::cuda::decoding {

/// Leaves each warp's results in its part of shared memory.
template <class Cores>
__device__ __forceinline__ void attend_to_segment(const Work& work, const Segment& segment,
                                                  char* shared) {
  constexpr int kStageBytes = 2 * Tile<typename Cores::Stored, Cores::kDim>::kBytes;
  const Plan& plan = work.plan;
  const int warp = warp_index();
  const int stages = plan.schedule.stages;
  char* own = shared + plan.shared.warps + warp * plan.shared.per_warp;

  TileFetcher<typename Cores::Stored, Cores::kDim> fetcher(work, segment, segment.span);
  int next_fetch = segment.first + warp;
  fetcher.find(next_fetch);
  const auto refill = [&](int stage) {
    const bool any = next_fetch < segment.end;
    if (any) fetcher.fetch(own + stage * kStageBytes);
    commit_copies();
    if (any) fetcher.find(next_fetch += segment.step);
  };
#pragma unroll 1
  for (int stage = 0; stage < stages; ++stage) refill(stage);

  const float value_scale = scale_of(work.problem.v_cache, segment.kv_head);
  prepare_new_tokens<Cores>(work, segment, shared);
  __syncthreads();

  WarpAttention<Cores> attention(work, segment, shared);
  // The last warp has the fewest tiles, so it takes the appended one, while its own arrive.
  bool appended = segment.appends && warp == plan.schedule.warps - 1;
  int stage = 0;
  for (int tile = segment.first + warp; appended || tile < segment.end;) {
    const int cached = segment.span.cached;
    attention.add(appended ? shared + plan.shared.appended : own + stage * kStageBytes,
                  appended ? cached : tile * kTileKeys,
                  cached + (appended ? work.problem.sizes.tokens : 0), [&] {
                    if (!appended) await_copies(stages - 1);
                    __syncwarp();
                  });
    __syncwarp();
    if (!appended) {
      refill(stage);
      stage = stage + 1 < stages ? stage + 1 : 0;
      tile += segment.step;
    }
    appended = false;
  }
  attention.leave(reinterpret_cast<float*>(own), value_scale);
  __syncthreads();
}

/// An *item* is four channels of one query, padding included.
template <int Dim>
__device__ __forceinline__ Piece join_warps(const Plan& plan, const char* shared, unsigned item) {
  const char* first =
      shared + plan.shared.warps + item / (Dim / 4) * kResultPitch<Dim> * sizeof(float);
  Piece piece;
  piece.join(0, 1, plan.schedule.warps, [&](int warp) {
    const auto* row = reinterpret_cast<const float4*>(first + warp * plan.shared.per_warp);
    return Piece{row[item % (Dim / 4)], *reinterpret_cast<const State*>(row + Dim / 4)};
  });
  return piece;
}

#if __CUDA_ARCH__ >= 900
/// Block r of a cluster finishes the items that are r modulo its size. The others mail it theirs.
class ClusterInbox {
 public:
  __device__ __forceinline__ ClusterInbox(const Plan& plan, char* shared, int items)
      : mailbox_(*reinterpret_cast<Mailbox*>(shared + plan.shared.mailbox)),
        weighted_(reinterpret_cast<float4*>(shared + plan.shared.inbox)),
        states_(reinterpret_cast<State*>(weighted_ + items)),
        last_rank_((1 << plan.schedule.cluster_log2) - 1) {}

  __device__ __forceinline__ void open(int items) {
    if (threadIdx.x == 0) {
      mailbox_.open();
      mailbox_.expect(items * (sizeof(float4) + sizeof(State)));
    }
    Mailbox::announce();
  }

  __device__ __forceinline__ void send(int item, const Piece& piece) {
    const int slot = item_at(item);
    mailbox_.send(item & last_rank_, weighted_ + slot, piece.weighted);
    mailbox_.send(item & last_rank_, states_ + slot, piece.state);
  }

  __device__ __forceinline__ void await() { mailbox_.await(0); }

  /// Neighbouring slots hold the same item, from each block in turn.
  __device__ __forceinline__ Piece at(int slot) const { return {weighted_[slot], states_[slot]}; }
  __device__ __forceinline__ int item_at(int slot) const {
    return (slot & ~last_rank_) | (blockIdx.x & last_rank_);
  }

 private:
  Mailbox& mailbox_;
  float4* weighted_;
  State* states_;
  int last_rank_;
};
#endif

template <int Dim>
__device__ __forceinline__ void deliver(const Work& work, const Segment& segment, char* shared) {
  const Plan& plan = work.plan;
  const int items = plan.queries_in(segment.chunk) * (Dim / 4);
  const int cluster = 1 << plan.schedule.cluster_log2;
#if __CUDA_ARCH__ >= 900
  ClusterInbox inbox(plan, shared, items);
  if (cluster > 1) {
    Mailbox::await_others();
#pragma unroll 1
    for (int item = threadIdx.x; item < items; item += blockDim.x)
      inbox.send(item, join_warps<Dim>(plan, shared, item));
    inbox.await();
  }
#endif
#pragma unroll 1
  for (int slot = threadIdx.x; slot - lane_index() < items; slot += blockDim.x) {
    unsigned item = std::min(slot, items - 1);
    Piece piece;
    if (cluster == 1) piece = join_warps<Dim>(plan, shared, item);
#if __CUDA_ARCH__ >= 900
    if (cluster > 1) {
      piece = inbox.at(item);
      piece.join_lanes(cluster);
      item = inbox.item_at(item);
    }
#endif
    const int query = item / (Dim / 4);
    const int quad = item % (Dim / 4);
    if (slot >= items || (slot & (cluster - 1)) != 0 || quad >= quads_of(work)) continue;
    if (segment.piece < 0) {
      finish(work, segment, segment.span.skipped, query, quad, piece);
    } else {
      const std::int64_t row = piece_row(plan, segment.piece, query);
      work.weighted[row * quads_of(work) + quad] = piece.weighted;
      if (quad == 0) work.states[row] = piece.state;
    }
  }
}

/// Before await_predecessor, when the length may yet change. It is only a hint, read past the L1
/// cache.
template <class Cores>
__device__ __forceinline__ void prefetch_first_tiles(const Work& work, const ClusterPlace& place) {
  const Attention& problem = work.problem;
  if (problem.placement.kind != Placement::Kind::own_row || !work.plan.whole_tiles) return;
  int length = problem.common_length;
  if (problem.lengths.given()) {
    const int words = problem.lengths.dtype == DType::i64 ? 2 : 1;
    length = __ldcg(problem.lengths.as<int>() + problem.lengths.offset(place.row) * words);
  }
  const Segment segment = place.segment(work, span_of_length(problem, length));
  TileFetcher<typename Cores::Stored, Cores::kDim> fetcher(work, segment, segment.span);
#pragma unroll 1
  for (int stage = 0; stage < work.plan.schedule.prefetches; ++stage) {
    fetcher.find(segment.first + warp_index() + stage * segment.step);
    fetcher.prefetch();
  }
}

template <class Cores>
inline constexpr int kLeastBlocks =
    KernelShape{Cores::kDim, Cores::kQueryTiles}.most_warps() / kWarpsPerBlock;

template <class Cores>
__global__ void __launch_bounds__(kBlock, kLeastBlocks<Cores>)
attend(const __grid_constant__ Work work) {
  extern __shared__ __align__(128) char shared[];
  const Plan& plan = work.plan;
  const bool balanced = plan.schedule.workers > 0;
  const ClusterPlace place(plan);
#if __CUDA_ARCH__ >= 900
  if (plan.schedule.cluster_log2 > 0) {
    const int items = plan.queries_in(place.chunk) * (Cores::kDim / 4);
    ClusterInbox(plan, shared, items).open(items);
  }
#endif
  if (plan.schedule.prefetches > 0 && starts_early()) prefetch_first_tiles<Cores>(work, place);
    // The rows of the queries and of the appended tile that nothing will fill.
#pragma unroll 1
  for (int i = threadIdx.x; i * kPackBytes < plan.shared.notes; i += blockDim.x) {
    reinterpret_cast<uint4*>(shared)[i] = {};
  }
  __syncthreads();
  await_predecessor();

  WorkerShare share;
  if (balanced) {
    share.locate(work);
    if (!share.has_more()) return;
  }
  while (true) {
    const Segment segment =
        balanced ? share.next(work) : place.segment(work, span_of(work.problem, place.row));
    attend_to_segment<Cores>(work, segment, shared);
    deliver<Cores::kDim>(work, segment, shared);
    if (!share.has_more()) return;
    __syncthreads();
  }
}

template <template <class, int, int> class Cores, class Stored, int MostQueryTiles>
void launch_attend(const Launcher& launch, const Work& work) {
  const Plan& plan = work.plan;
  const auto launch_if = [&]<int Dim, int QueryTiles>() {
    if constexpr (QueryTiles <= MostQueryTiles &&
                  KernelShape{Dim, QueryTiles}.accumulators() <= kMostAccumulators) {
      if (plan.shape.dim != Dim || plan.shape.query_tiles != QueryTiles) return;
      launch(attend<Cores<Stored, Dim, QueryTiles>>,
             {plan.blocks(), 1 << plan.schedule.cluster_log2, plan.shared.total,
              plan.schedule.warps * kWarp},
             work);
    }
  };
  [&]<int... Shape>(std::integer_sequence<int, Shape...>) {
    (launch_if.template operator()<(64 << Shape / 3), (1 << Shape % 3)>(), ...);
  }
  (std::make_integer_sequence<int, 9>{});
}

}  // namespace warpfuse::cuda::decoding
