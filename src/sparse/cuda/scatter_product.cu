// A product without a plan: clear out, then add each run of entries of one row with an atomic.
#include "core/dispatch.hpp"
#include "sparse/cuda/batch.cuh"
#include "sparse/cuda/entry_tile.cuh"
#include "sparse/cuda/kernels.hpp"
#include "sparse/cuda/segments.cuh"
#include "sparse/cuda/team_walk.cuh"

namespace warpfuse::sparse_family {
namespace {

constexpr int kEach = EntryTile::kEach;

struct ScatterParams {
  Entries entries;
  bool transposed;
  Values values;
  Dense x;
  Dense out;
  std::int64_t width;
  bool aligned_out;
  Slicing slices;
  Divisor by_slices;
  Tiles tiles;
  BatchIndexer batch;
};

/// A thread's entries. Padding has neither source nor target, and value 0.
template <class T, class Number = std::int64_t>
struct Moves {
  using Tile = TileOf<kEach, Number>;

  Number sources[kEach];
  Number targets[kEach];
  T values[kEach];

  __device__ __forceinline__ Moves(const ScatterParams& p, const Tile& tile,
                                   const Offsets& offsets) {
    const Entries entries = p.entries.advanced(offsets[kRows], offsets[kColumns]);
    Number rows[kEach];
    Number columns[kEach];
    tile.read(p.values, offsets[kValues], values);
    tile.read(entries.columns, columns);
    tile.find_rows(entries, rows);
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const bool held =
          is_below(rows[i], entries.row_count) && is_below(columns[i], entries.column_count);
      sources[i] = !held ? -1 : p.transposed ? rows[i] : columns[i];
      targets[i] = !held ? -1 : p.transposed ? columns[i] : rows[i];
      values[i] = held ? p.values.apply_signs(values[i]) : T{};
    }
  }
};

template <class Stored, class Number>
__global__ void __launch_bounds__(kBlock)
scatter_vector(const __grid_constant__ ScatterParams p) {
  using T = Computed<Stored>;
  const auto [tile, matrix] = p.tiles.place<TileOf<kEach, Number>>(blockIdx.x);
  const Offsets offsets = offsets_of(p.batch, matrix);
  const RowFinder<Stored, Number> x(p.x.as<Stored>() + offsets[kIn], p.x.row_stride);
  const RowFinder<T, Number> out(p.out.as<T>() + offsets[kOut], p.out.row_stride);
  const auto add = [&](Number target, T sum) {
    if (target >= 0) add_atomically(out.writable(target), p.out.conjugate ? conjugate(sum) : sum);
  };
  cuda::await_predecessor();
  const Moves<T, Number> moves(p, tile, offsets);
  Stored gathered[kEach] = {};
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (moves.sources[i] >= 0) gathered[i] = load(x[moves.sources[i]]);
  }
  const auto term = [&](int i) { return moves.values[i] * convert<T>(gathered[i]); };
  const int lane = threadIdx.x % kWarp;

  // Atomics on one address queue, so a warp within one row makes just one.
  const Number first_target = cuda::shuffle(moves.targets[0], 0);
  bool is_one_run = true;
#pragma unroll
  for (int i = 0; i < kEach; ++i) is_one_run &= moves.targets[i] == first_target;
  if (__all_sync(cuda::kAllLanes, is_one_run)) {
    T sum{};
#pragma unroll
    for (int i = 0; i < kEach; ++i) sum = sum + term(i);
    sum = cuda::warp_sum(sum);
    if (lane == 0) add(first_target, sum);
    return;
  }
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const Number target = moves.targets[i];
    const unsigned starts =
        __ballot_sync(cuda::kAllLanes, cuda::shuffle_up(target, 1) != target) | 1U;
    const T sum = starts == cuda::kAllLanes ? term(i) : running_sum_within(starts, term(i));
    if (lane == kWarp - 1 || (starts >> lane & 2U) != 0) add(target, sum);
  }
}

template <class Stored, int Width, class Index>
__global__ void __launch_bounds__(kBlock, 3)
scatter_matrix(const __grid_constant__ ScatterParams p) {
  using T = Computed<Stored>;
  using Mark = std::int64_t;  // the target plus 1, or -1 to drop the sums of padding
  extern __shared__ uint4 storage[];
  const StagedEntries<T, Index, Mark> staged(storage, kTileEntries);
  const auto [rest, slice] = p.by_slices.divide(blockIdx.x);
  const auto [tile, matrix] = p.tiles.place(rest);
  const Offsets offsets = offsets_of(p.batch, matrix);
  const Team team = Team::of(p.slices, tile.size());
  cuda::await_predecessor();

  const Moves<T> moves(p, tile, offsets);
  const int run_mask = team.run & -team.run;
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    // Each team's run ends where one of these does.
    const int stretch = min(run_mask, kWarp);
    const bool goes_on = cuda::shuffle_down(moves.targets[i], 1) == moves.targets[i] &&
                         (threadIdx.x + 1) % stretch != 0;
    const int slot = staged.slot(tile.place(i));
    staged.values[slot] = moves.values[i];
    staged.sources[slot] = static_cast<Index>(max(moves.sources[i], std::int64_t{0}));
    staged.marks[slot] = goes_on ? 0 : moves.targets[i] < 0 ? -1 : moves.targets[i] + 1;
  }
  __syncthreads();

  const std::int64_t column = slice * p.slices.width + team.lane * Width;
  const LaneOut<T> out(p.out, p.aligned_out, offsets[kOut], column, p.width,
                       std::integral_constant<int, Width>{});
  const RowFinder<Stored, Index> x(
      p.x.as<Stored>() + offsets[kIn] + (column < p.width ? column : 0) * p.x.column_stride,
      p.x.row_stride);
  walk<Stored, Width>(staged, team.first(), min(team.first() + team.run, tile.size()), x,

                      [&](Mark mark, const Lane<T, Width>& sums) {
                        if (mark > 0) out.add(mark - 1, sums);
                      });
}

void scatter(const Context& context, const ScatterSchedule& plan, DType dtype) {
  const ScatterProduct& product = plan.product;
  const ScatterParams params{product.entries,
                             product.transposed,
                             product.values,
                             product.x,
                             product.out,
                             product.width,
                             has_aligned_rows(product.out, kOut, product.batch),
                             plan.slices,
                             Divisor(plan.slices.count),
                             Tiles(product.entries.count, plan.tile_entries),
                             BatchIndexer(product.batch)};
  const cuda::Launcher launch(context);
  const std::int64_t blocks =
      params.tiles.count() * plan.slices.count * iteration_count(product.batch);
  visit_slicing(dtype, plan.slices,
                [&]<class Stored, int Width, class Index>(
                    Tag<Stored>, std::integral_constant<int, Width>, Tag<Index>) {
                  if (product.width == 1) {
                    return launch(has_narrow_sizes(product.entries, product)
                                      ? scatter_vector<Stored, int>
                                      : scatter_vector<Stored, std::int64_t>,
                                  {blocks}, params);
                  }
                  using Staged = StagedEntries<Computed<Stored>, Index, std::int64_t>;
                  launch(scatter_matrix<Stored, Width, Index>,
                         {.blocks = blocks, .shared_bytes = Staged::bytes(kTileEntries)}, params);
                });
}

}  // namespace
}  // namespace warpfuse::sparse_family

namespace warpfuse::cuda {

using namespace sparse_family;

template <>
void solve(const Context& context, const ScatterProduct& problem) {
  ScatterSchedule plan = schedule(problem);
  ScatterProduct& product = plan.product;
  const StagedCopy x(context, plan.x, product.x);
  const Scratch sums(context, plan.sum_bytes);
  if (plan.sum_bytes > 0) product.out.data = plan.rounding.from.data = sums.as();
  fill_with_zeros(context, product.out, product.out_rows(), product.width, product.batch);
  if (product.entries.count > 0 && product.x_rows() > 0) scatter(context, plan, problem.out.dtype);
  if (plan.sum_bytes > 0) run(context, plan.rounding);
}

}  // namespace warpfuse::cuda
