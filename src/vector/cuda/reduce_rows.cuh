// The main reduction kernel. Every reduction is this kernel with a different Reducer.
//
// A team of lanes owns a row. Each lane loads a batch (all of its loads in flight at once), folds
// it into a state held in registers, and moves on by the width of all the teams that share the row,
// so the grid streams through memory as one front. Lanes then merge by shuffles, warps through
// shared memory, and the blocks of a long row in a cluster or a second kernel. Who merges with whom
// depends on the plan alone, so the bits repeat.
#pragma once

#include "core/indexer.hpp"
#include "core/scratch.hpp"
#include "cuda/launch.cuh"
#include "cuda/warp.cuh"
#include "vector/cuda/reducer.cuh"

namespace warpfuse::cuda {

/// All that the second kernel needs.
template <int Rank>
struct MergeParams {
  vector::ReductionResults results;
  void* partials;  ///< [rows, splits]; null if there is no second kernel
  std::int64_t row_count;
  int splits;
  Teams teams;
  Indexer<Rank> rows;
};

template <int Rank>
struct ReduceParams {
  Operand inputs[Reduction::kInputs];
  Offsets strides;
  Leads leads;
  Tiling tiling;
  MergeParams<Rank> merge;
  Indexer<Rank> runs;
};

/// Merges fetch(first), fetch(first + step), ... below `end`: at most Count, all fetched at once.
template <int Count, class State, class Fetch>
__device__ __forceinline__ void merge_each(State& state, int first, int step, int end,
                                           const Fetch& fetch) {
  State others[Count];
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    others[i] = vector::initial_state<State>();
    if (first + i * step < end) others[i] = fetch(first + i * step);
  }
  state.merge(fold_tree<Count>([&](int i) { return others[i]; },
                               [](State a, const State& b) {
                                 a.merge(b);
                                 return a;
                               }));
}

/// Lane 0 of each team gets the team's state. `shared` has a place for each thread.
template <class State>
__device__ __forceinline__ void merge_team(State& state, Teams teams, State* shared) {
  const int end = 1 << (teams.shift + teams.lanes_log2);
  int step = 1 << teams.shift;
  for (; step < end && step < kWarp; step *= 2) state.merge(shuffle_down(state, step));
  if (step == end) return;

  shared[threadIdx.x] = state;
  __syncthreads();
  if (teams.lane_of(threadIdx.x) != 0) return;
  merge_each<kWarpsPerBlock - 1>(state, step, step, end,
                                 [&](int other) { return shared[threadIdx.x + other]; });
}

/// The leaders in a cluster's first block get their rows' states.
template <class State>
__device__ __forceinline__ void merge_cluster([[maybe_unused]] State& state,
                                              [[maybe_unused]] bool leader,
                                              [[maybe_unused]] State* shared) {
#if __CUDA_ARCH__ >= 900
  if (leader) shared[threadIdx.x] = state;
  sync_cluster();
  if (leader && __clusterRelativeBlockRank() == 0) {
    merge_each<kPortableCluster - 1>(state, 1, 1, __clusterSizeInBlocks(), [&](int block) {
      return *static_cast<const State*>(__cluster_map_shared_rank(shared + threadIdx.x, block));
    });
  }
  sync_cluster();  // a block's shared memory must outlive its readers
#endif
}

// The bound leaves registers for a whole batch of each input. Without one, the compiler saves
// registers by issuing the loads two at a time.
template <class Reducer, class Access, int Rank = Access::kRank>
__launch_bounds__(kBlock, 5 - Reducer::kInputs)
__global__ void reduce_rows(const __grid_constant__ ReduceParams<Rank> p) {
  using State = typename Reducer::State;
  constexpr Batch kBatch = kBatchOf<Access, typename Reducer::Value>;
  __shared__ State shared[kBlock];

  const MergeParams<Rank>& m = p.merge;
  const int split = blockIdx.x % m.splits;
  const int lane = m.teams.lane_of(threadIdx.x);
  const std::int64_t row =
      std::int64_t{blockIdx.x / m.splits} * m.teams.per_block() + m.teams.team_of(threadIdx.x);
  const std::int64_t slots = row < m.row_count ? p.tiling.slots() : 0;
  Offsets row_start = m.rows(row);
  row_start[Reduction::kIndex] = 0;
  const auto inputs_at = [&](std::int64_t slot) {
    const auto [run, first, share] = p.tiling.place(slot, kBatch);
    const Offsets run_start = run == 0 ? row_start : advanced(row_start, p.runs(run));
    const int lead = p.leads.at(run_start[Reduction::kX], kBatch.width);
    return ReductionInputs{p.inputs,
                           advanced(run_start, p.strides, first - lead),
                           p.strides,
                           {share.step, share.remaining + lead - p.leads.most},
                           first == 0 ? lead : 0};
  };
  std::int64_t slot = split * m.teams.lanes() + lane;
  if (starts_early() && slot < slots) {
    const ReductionInputs inputs = inputs_at(slot);
    Access::template prefetch<kBatch.size()>(inputs[Reduction::kX]);
    if (Reducer::kInputs > 1) Access::template prefetch<kBatch.size()>(inputs[Reduction::kY]);
    if (Reducer::kInputs > 2) Access::Part::template prefetch<kBatch.size()>(inputs[Reduction::kW]);
  }
  await_predecessor();

  State state = vector::initial_state<State>();
  for (; slot < slots; slot += m.splits * m.teams.lanes()) {
    const ReductionInputs inputs = inputs_at(slot);
    if (inputs.share.remaining > 0) Reducer::along(state, inputs);
  }

  merge_team(state, m.teams, shared);
  if (m.splits > 1 && m.partials == nullptr) merge_cluster(state, lane == 0, shared);
  if (lane != 0 || row >= m.row_count) return;
  if (m.partials != nullptr) {
    static_cast<State*>(m.partials)[row * m.splits + split] = state;
  } else if (split == 0) {
    m.results.write(m.rows(row), state);
  }
}

/// How many partial states a lane of the second kernel loads at once.
inline constexpr int kPartialsAtOnce = 4;

template <class State, int Rank>
__launch_bounds__(kBlock, 1)
__global__ void merge_splits(const __grid_constant__ MergeParams<Rank> m) {
  __shared__ State shared[kBlock];
  const int lane = m.teams.lane_of(threadIdx.x);
  const std::int64_t row =
      std::int64_t{blockIdx.x} * m.teams.per_block() + m.teams.team_of(threadIdx.x);
  const int splits = row < m.row_count ? m.splits : 0;
  const State* partials = static_cast<const State*>(m.partials) + row * m.splits;
  const Offsets offsets = m.rows(row);
  State state = vector::initial_state<State>();
  await_predecessor();

  for (int first = lane; first < splits; first += kPartialsAtOnce * m.teams.lanes()) {
    merge_each<kPartialsAtOnce>(state, first, m.teams.lanes(), splits,
                                [&](int split) { return partials[split]; });
  }
  merge_team(state, m.teams, shared);
  if (lane == 0 && row < m.row_count) m.results.write(offsets, state);
}

template <template <class> class Reducer, class Access>
void launch_rows(const Context& context, const Launcher& launch, const Reduction& problem,
                 const ReductionPlan& plan) {
  constexpr int kRank = Access::kRank;
  const Scratch partials(context, plan.scratch_bytes);
  ReduceParams<kRank> params{{problem.x, problem.y, problem.w},
                             problem.reduced[0].strides,
                             plan.leads,
                             plan.tiling,
                             {{problem.value, problem.index},
                              partials.as(),
                              iteration_count(problem.kept),
                              plan.splits,
                              plan.teams,
                              Indexer<kRank>(problem.kept)},
                             Indexer<kRank>(outer_dims(problem.reduced))};
  launch(reduce_rows<Reducer<Access>, Access>, {plan.blocks, plan.cluster ? plan.splits : 1},
         params);
  if (partials.as() == nullptr) return;

  MergeParams<kRank>& merge = params.merge;
  merge.teams = {std::min(ceil_log2(ceil_div(plan.splits, kPartialsAtOnce)), kBlockLog2), 0};
  launch(merge_splits<typename Reducer<Access>::State, kRank>,
         {ceil_div(merge.row_count, merge.teams.per_block())}, merge);
}

}  // namespace warpfuse::cuda
