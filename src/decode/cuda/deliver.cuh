// Joins the results that a block's warps left in shared memory, and passes them on: to `out`, to
// the other blocks of the cluster, or to scratch for the second kernel.
#pragma once

#include "cuda/mailbox.cuh"
#include "decode/cuda/pieces.cuh"
#include "decode/cuda/warp_attention.cuh"

namespace warpfuse::cuda::decoding {

/// A thread's view of one query, over all of the block's warps.
template <int Dim, bool Plain>
class JoinedWarps {
 public:
  __device__ __forceinline__ JoinedWarps(const Plan& plan, int query, float value_scale)
      : plan_(plan), first_row_(plan.shared.warps + query * result_pitch(Dim) * sizeof(float)) {
    State states[kMostWarps];
    each_warp([&](int warp) {
      states[warp] = *reinterpret_cast<const State*>(row(warp) + Dim / 4);
      state_.peak = fmaxf(state_.peak, states[warp].peak);
    });
    each_warp([&](int warp) {
      const float factor = exp_below(states[warp].peak, state_.peak);
      state_.sum = fmaf(states[warp].sum, factor, state_.sum);
      factors_[warp] = factor * value_scale;
    });
  }

  [[nodiscard]] __device__ __forceinline__ State state() const { return state_; }

  /// Calls `f(quad, weighted)` for this thread's share of the first `quads`.
  template <class F>
  __device__ __forceinline__ void each_quad(int quads, const F& f) const {
    const int threads = 1 << plan_.query_threads_log2;
#pragma unroll 1
    for (int quad = threadIdx.x & (threads - 1); quad < quads; quad += threads) {
      float4 weighted{};
      each_warp(
          [&](int warp) { weighted = plus_scaled(weighted, row(warp)[quad], factors_[warp]); });
      f(quad, weighted);
    }
  }

 private:
  template <class F>
  __device__ __forceinline__ void each_warp(const F& f) const {
#pragma unroll
    for (int warp = 0; warp < kMostWarps; ++warp) {
      if (warp < warps_of<Plain>(plan_)) f(warp);
    }
  }

  __device__ __forceinline__ const float4* row(int warp) const {
    return shared_at<float4>(first_row_ + warp * plan_.shared.per_warp);
  }

  const Plan& plan_;
  int first_row_;
  State state_{kLowest<float>, 0};
  float factors_[kMostWarps];
};

#if __CUDA_ARCH__ >= 900
/// Each block of a cluster finishes a slice of the channels of every query. All blocks mail it what
/// they found there, with their States.
template <int Dim>
class ClusterInbox {
  static constexpr int kQuadsLog2 = ceil_log2(Dim / 4);

 public:
  __device__ __forceinline__ ClusterInbox(const Plan& plan, int chunk)
      : mailbox_(*shared_at<Mailbox>(plan.shared.mailbox)),
        queries_(plan.queries_in(chunk)),
        cluster_log2_(plan.schedule.cluster_log2),
        slice_log2_(kQuadsLog2 - cluster_log2_),
        weighted_(shared_at<float4>(plan.shared.inbox)),
        states_(reinterpret_cast<float2*>(weighted_ + queries_ * (Dim / 4))) {}

  __device__ __forceinline__ void open() {
    if (threadIdx.x == 0) {
      mailbox_.open();
      mailbox_.expect(queries_ * inbox_bytes_per_query(Dim, cluster_log2_));
    }
    Mailbox::announce();
  }

  __device__ __forceinline__ void send(int query, int quad, float4 weighted, State state) {
    const int receiver = quad >> slice_log2_;
    const int place = quad - (receiver << slice_log2_);
    const int row = rank() * queries_ + query;
    mailbox_.send(receiver, weighted_ + (row << slice_log2_) + place, weighted);
    if (place == 0) mailbox_.send(receiver, states_ + row, float2{state.peak, state.sum});
  }

  /// By the whole block. Calls `f(query, quad, piece)` once for each quad of its slices.
  template <class F>
  __device__ __forceinline__ void each_piece(int threads, const F& f) {
    constexpr int kPiecesPerLane = 4;
    const int lanes_log2 = std::max(cluster_log2_ - 2, 0);
    const int lanes = 1 << lanes_log2;
    const int lane = threadIdx.x & (lanes - 1);
    const int items = queries_ << slice_log2_;
#pragma unroll 1
    for (int job = threadIdx.x; (job - lane_index()) >> lanes_log2 < items; job += threads) {
      const int item = std::min(job >> lanes_log2, items - 1);
      const int query = item >> slice_log2_;
      mailbox_.await(0);
      Piece piece;
      piece.join<kPiecesPerLane>(lane, lanes, 1 << cluster_log2_, [&](int sender) {
        const float2 state = states_[sender * queries_ + query];
        return Piece{weighted_[sender * items + item], {state.x, state.y}};
      });
      piece.join_lanes(lanes);
      if (job == item << lanes_log2) f(query, item + ((rank() - query) << slice_log2_), piece);
    }
  }

 private:
  __device__ __forceinline__ int rank() const { return blockIdx.x & ((1 << cluster_log2_) - 1); }

  Mailbox& mailbox_;
  int queries_;
  int cluster_log2_;
  int slice_log2_;    ///< in quads
  float4* weighted_;  ///< [sender, query, quad of the slice]
  float2* states_;    ///< [sender, query]
};
#endif

template <int Dim, Route Way>
__device__ __forceinline__ void deliver(const Work& work, const Segment& segment,
                                        float value_scale) {
  constexpr bool kPlain = Way != Route::general;
  const Plan& plan = work.plan;
  const int queries = plan.queries_in(segment.chunk);
  const int query = threadIdx.x >> plan.query_threads_log2;
  const auto writer = [&](int index, State state) {
    return QueryWriter<kPlain>(work, notes_of(plan, index).destination, segment.span.skipped,
                               state);
  };
  const JoinedWarps<Dim, kPlain> joined(plan, std::min(query, queries - 1), value_scale);
#if __CUDA_ARCH__ >= 900
  if (Way != Route::plain_workers && plan.schedule.cluster_log2 > 0) {
    ClusterInbox<Dim> inbox(plan, segment.chunk);
    Mailbox::await_others();
    joined.each_quad(query < queries ? Dim / 4 : 0, [&](int quad, float4 weighted) {
      inbox.send(query, quad, weighted, joined.state());
    });
    inbox.each_piece(warps_of<kPlain>(plan) * kWarp, [&](int index, int quad, const Piece& piece) {
      if (quad < quads_of(work)) writer(index, piece.state).write(quad, piece.weighted);
    });
    return;
  }
#endif
  if (query >= queries) return;
  if (Way == Route::plain_clusters || segment.piece < 0) {
    const auto own = writer(query, joined.state());
    joined.each_quad(quads_of(work), [&](int quad, float4 weighted) { own.write(quad, weighted); });
  } else {
    const std::int64_t row = piece_row(plan, segment.piece, query);
    joined.each_quad(quads_of(work), [&](int quad, float4 weighted) {
      work.weighted[row * quads_of(work) + quad] = weighted;
      if (quad == 0) work.states[row] = joined.state();
    });
  }
}

}  // namespace warpfuse::cuda::decoding
