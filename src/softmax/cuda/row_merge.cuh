// Joins what each thread knows of a row, so that all of them know the whole: through shuffles in a
// warp, shared memory in a block, mailboxes in a cluster, and scratch between kernels.
//
// A State has `of_nothing`, `merged` and an overload of `merge_lanes`. The order of merging follows
// from the plan alone.
#pragma once

#include <cstdint>

#include "core/scratch.hpp"
#include "core/softmax_state.hpp"
#include "cuda/launch.cuh"
#include "cuda/mailbox.cuh"
#include "cuda/warp.cuh"
#include "softmax/cuda/plan.hpp"

namespace warpfuse::cuda {

template <class T>
struct Total {
  T sum;

  static __device__ __forceinline__ Total of_nothing() { return {0}; }
  [[nodiscard]] __device__ __forceinline__ Total merged(Total other) const {
    return {sum + other.sum};
  }
};

/// Merges the lanes whose numbers differ only in the bits from `low` to below `high`.
template <class T>
__device__ __forceinline__ Total<T> merge_lanes(Total<T> total, int low, int high) {
#pragma unroll 1
  for (int bit = low; bit < high; bit *= 2) total.sum += shuffle_xor(total.sum, bit);
  return total;
}

template <class T>
__device__ __forceinline__ SoftmaxState<T> merge_lanes(SoftmaxState<T> state, int low, int high) {
  T peak = state.peak;
#pragma unroll 1
  for (int bit = low; bit < high; bit *= 2) peak = fmax(peak, shuffle_xor(peak, bit));
  return {peak, merge_lanes(Total<T>{state.raised_to(peak).sum}, low, high).sum};
}

/// One kernel's part in the work on a row that is in several pieces.
enum class Pass : std::uint8_t { only, clustered, summarise, finish };

template <class State>
struct Pieces {
  Pass pass;
  std::int64_t count;
  /// Between kernels: [row, piece]. The finishing pass merges the first `to_merge` of each row.
  State* states;
  int to_merge;

  /// The finishing pass goes backwards, to start on what is still in the L2 cache.
  [[nodiscard]] __device__ __forceinline__ unsigned block_index() const {
    return pass == Pass::finish ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  }
};

/// Every thread of a block makes one, and calls it equally often.
template <class State>
class RowMerger {
 public:
  __device__ __forceinline__ RowMerger(Teams teams, const Pieces<State>& pieces)
      : teams_(teams), pieces_(pieces) {
#if __CUDA_ARCH__ >= 900
    if (pieces.pass != Pass::clustered) return;
    if (threadIdx.x == 0) {
      for (Mailbox& mailbox : shared().mailboxes) mailbox.open();
    }
    Mailbox::announce();
#endif
  }

  /// The whole row's state; in the summarising pass, the piece's. `where` has a `piece()` and a
  /// `row()`, which is negative for a spare team.
  template <class Where>
  __device__ __forceinline__ State operator()(State own, const Where& where) {
    if (pieces_.pass == Pass::finish) own = stored_states(where.row());
    own = merge_lanes(own, 1 << teams_.shift, min(teams_.lanes() << teams_.shift, kWarp));
    if (teams_.lanes_log2 + teams_.shift <= kWarpLog2) return own;
    own = pieces_.pass == Pass::clustered ? across_cluster(own) : across_warps(own);
    ++round_;
    if (pieces_.pass == Pass::summarise && teams_.lane_of(thread()) == 0) {
      const std::int64_t row = where.row();
      if (row >= 0) pieces_.states[row * pieces_.count + where.piece()] = own;
    }
    return own;
  }

 private:
  /// Rounds alternate between two of everything, so a fast warp cannot overwrite what a slow one
  /// still reads.
  struct Shared {
    State states[2][kBlock];
#if __CUDA_ARCH__ >= 900
    Mailbox mailboxes[2];
#endif
  };

  static __device__ __forceinline__ Shared& shared() {
    __shared__ Shared memory;
    return memory;
  }
  static __device__ __forceinline__ int thread() { return static_cast<int>(threadIdx.x); }

  static __device__ __forceinline__ State merge_every(const State* states, int first, int end,
                                                      int step) {
    State state = first < end ? states[first] : State::of_nothing();
#pragma unroll 1
    for (int i = first + step; i < end; i += step) state = state.merged(states[i]);
    return state;
  }

  __device__ __forceinline__ State stored_states(std::int64_t row) const {
    return merge_every(pieces_.states + row * pieces_.count, teams_.lane_of(thread()),
                       row < 0 ? 0 : pieces_.to_merge, teams_.lanes());
  }

  __device__ __forceinline__ State across_warps(State own) const {
    State* states = shared().states[round_ & 1];
    if (teams_.shift > 0) {
      states[thread()] = own;
      __syncthreads();
      const int step = max(1 << teams_.shift, kWarp);
      return merge_every(states, thread() & (step - 1), kBlock, step);
    }
    const int warp = thread() / kWarp;
    const int warps = teams_.lanes() / kWarp;
    if (thread() % kWarp == 0) states[warp] = own;
    __syncthreads();
    return merge_lanes(states[(warp & -warps) + (thread() & (warps - 1))], 1, warps);
  }

  /// Each warp sends its state to every block.
  __device__ __forceinline__ State across_cluster(State own) const {
#if __CUDA_ARCH__ >= 900
    State* states = shared().states[round_ & 1];
    Mailbox& mailbox = shared().mailboxes[round_ & 1];
    const int blocks = static_cast<int>(pieces_.count);
    const int lane = thread() % kWarp;
    if (round_ == 0) Mailbox::await_others();
    if (thread() == 0) mailbox.expect(blocks * kWarpsPerBlock * sizeof(State));
    if (lane < blocks)
      mailbox.send(lane, states + __clusterRelativeBlockRank() * kWarpsPerBlock + thread() / kWarp,
                   own);
    mailbox.await(round_ / 2);
    own = merge_lanes(merge_every(states, lane, blocks * kWarpsPerBlock, kWarp), 1, kWarp);
#endif
    return own;
  }

  Teams teams_;
  const Pieces<State>& pieces_;
  int round_ = 0;
};

struct RowOfBlock {
  [[nodiscard]] __device__ std::int64_t row() const { return blockIdx.x; }
  [[nodiscard]] __device__ std::int64_t piece() const { return 0; }
};

/// A block merges one row's states into the first.
template <class State>
__launch_bounds__(kBlock)
__global__ void merge_pieces(const __grid_constant__ Pieces<State> pieces) {
  const Teams whole_block{kBlockLog2, 0};
  await_predecessor();
  const State total = RowMerger(whole_block, pieces)(State::of_nothing(), RowOfBlock{});
  if (threadIdx.x == 0) pieces.states[blockIdx.x * pieces.count] = total;
}

/// Launches `kernel` once, or twice if the plan reads twice. It fills in `params.pieces`.
template <class State, class Params>
void launch_passes(const Context& context, void (*kernel)(Params), Params params,
                   const SoftmaxPlan& whole, int shared_bytes = 0) {
  const RowPlan& plan = whole.rows;
  const Launcher launch(context);
  const Grid grid{whole.groups() * plan.pieces, plan.cluster ? static_cast<int>(plan.pieces) : 1,
                  shared_bytes};
  Pieces<State>& pieces = params.pieces;
  pieces = {plan.cluster ? Pass::clustered : Pass::only, plan.pieces, nullptr, 0};
  if (!plan.reads_twice()) return launch(kernel, grid, params);

  const std::int64_t rows = iteration_count(whole.walks.kept) * iteration_count(whole.walks.walked);
  const Scratch states(context, rows * plan.pieces * sizeof(State));
  pieces = {Pass::summarise, plan.pieces, states.as<State>(), static_cast<int>(plan.pieces)};
  launch(kernel, grid, params);
  pieces.pass = Pass::finish;
  // Or every block would merge all the pieces, and the work would grow as their square.
  if (plan.pieces > 2 * plan.teams.lanes()) {
    launch(merge_pieces<State>, {rows}, pieces);
    pieces.to_merge = 1;
  }
  launch(kernel, grid, params);
}

}  // namespace warpfuse::cuda
