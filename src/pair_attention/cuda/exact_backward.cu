// The gradients of q, k and v in tiles. Each is summed by the block that owns its rows, so the
// scores are computed once for the queries and once for the keys.
#include "pair_attention/cuda/exact_scores.cuh"
#include "pair_attention/cuda/exact_tile_items.cuh"

namespace warpfuse::pair_attention::exact {
namespace {

template <class Tiles>
struct ByQueries {
  typename Tiles::Own q;
  typename Tiles::Own grad;
  typename Tiles::Other k;
  typename Tiles::Other v;
  typename Tiles::Weights weights;
};

template <class Tiles>
struct ByKeys {
  typename Tiles::Own k;
  typename Tiles::Own v;
  typename Tiles::Other q;
  typename Tiles::Other grad;
  typename Tiles::Weights weights;
};

/// A row that is not live gets 0, even if the other side holds NaN.
template <class Tiles, class T>
__device__ __forceinline__ void scale_live_rows(typename Tiles::Sums& sums, Span own, T factor) {
  sums.each(
      [&](int, int i, int, T& value) { value = Tiles::is_live(own.live, i) ? value * factor : 0; });
}

/// One matrix's rows from `first` on. If there is a target, the scores' gradient is added to it, or
/// for the first of a share written there. Only this thread ever touches its cells of the target.
template <class Tiles>
__device__ __forceinline__ void sum_rows_over_keys(const BiasTask& task,
                                                   const BiasTask::Share& share,
                                                   std::int64_t position, int first) {
  using T = typename Tiles::Value;
  using Cells = typename Tiles::Cells;
  const Inputs& in = task.inputs;
  auto& shared = shared_tiles<ByQueries<Tiles>>();
  const Extent whole{in.queries, in.width};
  const Origins at = task.origins(position);
  Tiles::stage(shared.q, {in.q, at.q}, first, whole);
  Tiles::stage(shared.grad, task.matrix(task.grad, position), first, whole);
  const QuerySpan<T> queries({task, position}, first + Tiles::warp_row());
  const std::int64_t target = task.target_of(share).offset;
  const bool starts_share = position == share.first;

  typename Tiles::Sums grad_q{};
  for (int key = 0; key < in.keys; key += kStep) {
    const Span keys = key_span(task, at, key);
    Cells cells{};
    if (keys.live != 0) {
      stage_keys<Tiles>(shared, in, at, keys);
      Scores<Tiles, OwnSide::queries> step(task, at, queries, keys);
      finish_staging();
      if (queries.live != 0) {
        step.probabilities(shared.q, shared.k, queries.state);
        cells = step.gradients(shared.grad, shared.v, queries.state);
        grad_q += Tiles::weighed(cells, shared.weights, shared.k);
      }
    }
    if (!task.target.given()) continue;
    const int query = first + Tiles::row_in_block();
    const int column = key + lane_in_group() * kQuad;
    const Matrix corner = Matrix(task.target, target).from(query, column);
    const Extent left{in.queries - query, in.keys - column};
    add_to_patch(corner, left, cells, /*overwrite=*/starts_share);
  }
  scale_live_rows<Tiles>(grad_q, queries, static_cast<T>(in.scale));
  grad_q.store(task.matrix(task.grad_q, position), first, whole);
}

template <class Tiles>
__global__ void __launch_bounds__(Tiles::kThreads, 3)
sum_over_keys(const __grid_constant__ Items<BiasTask> items) {
  for_each_tile(items, [&](std::int64_t number, std::int64_t tile) {
    const BiasTask::Share share = items.task.share(number);
    for (std::int64_t position = share.first; position < share.end; ++position) {
      if (position > share.first) finish_staging();
      sum_rows_over_keys<Tiles>(items.task, share, position,
                                static_cast<int>(tile) * Tiles::kOwnRows);
    }
  });
}

template <class Tiles, class T>
__device__ __forceinline__ void store_key_sums(const BackwardTask& task, std::int64_t position,
                                               int first, Patch<T, 1, Tiles::kRows> sums) {
  sums.each([](int, int, T& value) { value = group_sum(value); });
  const int key = first + Tiles::row_in_block();
  for_each_address<T, 1, Tiles::kRows>(task.matrix(task.key_sums, position).from(0, key),
                                       {lane_in_group() == 0 ? 1 : 0, task.inputs.keys - key},
                                       [&](int, int i, T* address) { *address = sums.at[0][i]; });
}

template <class Tiles>
__global__ void __launch_bounds__(Tiles::kThreads, 2)
sum_over_queries(const __grid_constant__ Items<BackwardTask> items) {
  using T = typename Tiles::Value;
  const BackwardTask& task = items.task;
  const Inputs& in = task.inputs;
  auto& shared = shared_tiles<ByKeys<Tiles>>();
  for_each_tile(items, [&](std::int64_t position, std::int64_t tile) {
    const int first = static_cast<int>(tile) * Tiles::kOwnRows;
    const Extent whole{in.keys, in.width};
    const Origins at = task.origins(position);
    Tiles::stage(shared.k, {in.k, at.k}, first, whole);
    Tiles::stage(shared.v, {in.v, at.v}, first, whole);
    const Span keys = key_span(task, at, first + Tiles::warp_row());
    const BackwardTask::States<T> states(task, position);
    const Matrix grad = task.matrix(task.grad, position);

    typename Tiles::Sums grad_k{};
    typename Tiles::Sums grad_v{};
    Patch<T, 1, Tiles::kRows> key_sums{};
    for (int query = 0; query < in.queries; query += kStep) {
      const QuerySpan<T> queries(states, query);
      if (queries.live == 0) continue;
      __syncthreads();
      Tiles::stage_step(shared.q, {in.q, at.q}, query, in.width, queries.live);
      Tiles::stage_step(shared.grad, grad, query, in.width, queries.live);
      Scores<Tiles, OwnSide::keys> step(task, at, keys, queries);
      finish_staging();
      if (keys.live == 0) continue;
      grad_v += Tiles::weighed(step.probabilities(shared.k, shared.q, queries.state),
                               shared.weights, shared.grad);
      const auto& d = step.gradients(shared.v, shared.grad, queries.state);
      key_sums.each([&](int, int i, T& sum) {
        sum += (d.at[i][0] + d.at[i][1]) + (d.at[i][2] + d.at[i][3]);
      });
      grad_k += Tiles::weighed(d, shared.weights, shared.q);
    }
    scale_live_rows<Tiles>(grad_k, keys, static_cast<T>(in.scale));
    scale_live_rows<Tiles>(grad_v, keys, T{1});
    grad_k.store(task.matrix(task.grad_k, position), first, whole);
    grad_v.store(task.matrix(task.grad_v, position), first, whole);
    if (task.key_sums.given()) store_key_sums<Tiles>(task, position, first, key_sums);
  });
}

}  // namespace

std::int64_t query_tiles(const Inputs& inputs) {
  std::int64_t tiles = 0;
  visit_tiling(inputs,
               [&]<class Tiles>(Tag<Tiles>) { tiles = ceil_div(inputs.queries, Tiles::kOwnRows); });
  return tiles;
}

void differentiate_queries_in_tiles(const cuda::Launcher& launch, const BiasTask& task) {
  visit_tiling(task.inputs, [&]<class Tiles>(Tag<Tiles>) {
    launch_tiles<Tiles, ByQueries<Tiles>>(launch, sum_over_keys<Tiles>,
                                          Items(task, task.shares, query_tiles(task.inputs)));
  });
}

void differentiate_keys_in_tiles(const cuda::Launcher& launch, const BackwardTask& task) {
  visit_tiling(task.inputs, [&]<class Tiles>(Tag<Tiles>) {
    launch_tiles<Tiles, ByKeys<Tiles>>(
        launch, sum_over_queries<Tiles>,
        Items(task, task.matrices, ceil_div(task.inputs.keys, Tiles::kOwnRows)));
  });
}

}  // namespace warpfuse::pair_attention::exact
