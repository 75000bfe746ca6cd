// The forward pass in tiles: a block owns some queries, and keeps a running softmax for each.
#include "pair_attention/cuda/exact_scores.cuh"
#include "pair_attention/cuda/exact_tile_items.cuh"

namespace warpfuse::pair_attention::exact {
namespace {

template <class Tiles>
struct Shared {
  typename Tiles::Own q;
  typename Tiles::Other k;
  typename Tiles::Other v;
  typename Tiles::Weights weights;
};

/// A group's lanes agree on each row's peak, but each keeps its own part of the sum.
template <class Tiles>
class RunningRows {
  using T = typename Tiles::Value;
  static constexpr int kRows = Tiles::kRows;

 public:
  __device__ __forceinline__ RunningRows() {
#pragma unroll
    for (T& peak : peaks_) peak = kLowest<T>;
  }

  __device__ __forceinline__ void add(typename Tiles::Cells& scores, Shared<Tiles>& shared) {
    T decays[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      T peak = peaks_[i];
#pragma unroll
      for (const T score : scores.at[i]) peak = fmax(peak, score);
      peak = across_group(peak, [](T a, T b) { return fmax(a, b); });
      T sum = 0;
#pragma unroll
      for (T& score : scores.at[i]) sum += score = exp_below(score, peak);
      decays[i] = exp_below(peaks_[i], peak);
      peaks_[i] = peak;
      sums_[i] = fma(sums_[i], decays[i], sum);
    }
    const auto step = Tiles::weighed(scores, shared.weights, shared.v);
    out_.each([&](int n, int i, int j, T& value) {
      value = fma(value, decays[i], step.chunks[n].at[i][j]);
    });
  }

  __device__ __forceinline__ void finish(const Task<Forward>& task, std::int64_t position,
                                         int first) {
    const Inputs& in = task.inputs;
    T inverses[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      sums_[i] = group_sum(sums_[i]);
      inverses[i] = 1 / sums_[i];
    }
    out_.each([&](int, int i, int, T& value) { value = sums_[i] == 0 ? 0 : value * inverses[i]; });
    out_.store(task.matrix(task.out, position), first, {in.queries, in.width});

    if (!task.state.given() || lane_in_group() != 0) return;
    const Matrix state = task.matrix(task.state, position);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int query = first + Tiles::row_in_block() + i;
      if (query < in.queries) save_state(state.from(query, 0), peaks_[i], sums_[i]);
    }
  }

 private:
  T peaks_[kRows];
  T sums_[kRows]{};
  typename Tiles::Sums out_{};
};

template <class Tiles>
__global__ void __launch_bounds__(Tiles::kThreads, 3)
attend(const __grid_constant__ Items<Task<Forward>> items) {
  const Task<Forward>& task = items.task;
  const Inputs& in = task.inputs;
  auto& shared = shared_tiles<Shared<Tiles>>();
  for_each_tile(items, [&](std::int64_t position, std::int64_t tile) {
    const int first = static_cast<int>(tile) * Tiles::kOwnRows;
    const Origins at = task.origins(position);
    Tiles::stage(shared.q, {in.q, at.q}, first, {in.queries, in.width});
    const int warp_first = first + Tiles::warp_row();
    const Span queries{
        warp_first, __ballot_sync(cuda::kAllLanes, warp_first + cuda::lane_index() < in.queries)};

    RunningRows<Tiles> rows;
    for (int key = 0; key < in.keys; key += kStep) {
      const Span keys = key_span(task, at, key);
      if (keys.live == 0) continue;
      stage_keys<Tiles>(shared, in, at, keys);
      Scores<Tiles, OwnSide::queries> step(task, at, queries, keys);
      finish_staging();
      if (queries.live != 0) rows.add(step.scores(shared.q, shared.k), shared);
    }
    rows.finish(task, position, first);
  });
}

}  // namespace

void attend_in_tiles(const cuda::Launcher& launch, const Task<Forward>& task) {
  visit_tiling(task.inputs, [&]<class Tiles>(Tag<Tiles>) {
    launch_tiles<Tiles, Shared<Tiles>>(
        launch, attend<Tiles>,
        Items(task, task.matrices, ceil_div(task.inputs.queries, Tiles::kOwnRows)));
  });
}

}  // namespace warpfuse::pair_attention::exact
