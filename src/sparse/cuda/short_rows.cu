// A small product whose rows are all short. Its time is the length of a chain of instructions, so a
// team takes each row straight from memory, with no cuts, no shared memory and no barrier.
#include "cuda/bulk_prefetch.cuh"
#include "cuda/launch.cuh"
#include "cuda/warp.cuh"
#include "sparse/cuda/batch.cuh"
#include "sparse/cuda/kernels.hpp"
#include "sparse/cuda/team_walk.cuh"

namespace warpfuse::sparse_family {
namespace {

/// Columns and order are dense, and have at most 32 bits.
struct ShortRowParams {
  const unsigned* starts;  ///< only their low words are read
  int start_words;
  const void* columns;
  const int* order;

  bool aligned_out;
  unsigned column_count;
  unsigned entry_count;
  unsigned longest_row;
  Window window;
  Values values;
  Dense x;
  Dense out;
  int width;
  Slicing slices;
  int team_log2;
  SmallDivisor by_slices;
  SmallDivisor by_rows;
  int teams;
  cuda::Portions x_portions;
  BatchIndexer batch;

  struct Range {
    unsigned begin;
    unsigned end;
  };

  /// Within the arrays, and no longer than was promised, whatever `starts` holds.
  __device__ __forceinline__ Range range_of(int row) const {
    const unsigned* own = starts + std::int64_t{row} * start_words;
    const unsigned start = __ldcg(own);
    const unsigned next_start = __ldcg(own + start_words);
    const unsigned begin = min(start, entry_count);
    return {begin, min(min(next_start, entry_count), begin + longest_row)};
  }
};

template <class Stored, int Width, class Column>
__global__ void __launch_bounds__(kBlock, 2)
multiply_short_rows(const __grid_constant__ ShortRowParams p) {
  using T = Computed<Stored>;
  const int thread = blockIdx.x * blockDim.x + threadIdx.x;
  const int team = thread >> p.team_log2;
  const int member = thread & ((1 << p.team_log2) - 1);
  const int turn = member >> p.slices.lanes_log2;
  const int turns = 1 << (p.team_log2 - p.slices.lanes_log2);
  const auto [rest, slice] = p.by_slices.divide(min(team, p.teams - 1));
  const auto [matrix, row] = p.by_rows.divide(rest);
  const Offsets offsets = offsets_of(p.batch, matrix);
  const int column = slice * p.slices.width + (member & ((1 << p.slices.lanes_log2) - 1)) * Width;
  const Stored* values = p.values.as<Stored>() + offsets[kValues];
  const auto* columns = static_cast<const Column*>(p.columns);
  const auto window = static_cast<int>(p.window.start(row));
  const auto stride = static_cast<int>(p.values.stride);
  const RowFinder<Stored, int> x(
      p.x.as<Stored>() + offsets[kIn] + (column < p.width ? column : 0) * p.x.column_stride,
      p.x.row_stride);
  const LaneOut<Stored> out(p.out, p.aligned_out, offsets[kOut] + row * p.out.row_stride, column,
                            p.width, std::integral_constant<int, Width>{});

  if (threadIdx.x == 0) p.x_portions.prefetch(p.x.data);
  const auto guess = p.range_of(row);
  if (const unsigned entry = guess.begin + member * kGathersAtOnce; entry < guess.end) {
    cuda::prefetch_to_l2(columns + entry);
    cuda::prefetch_to_l2(p.order != nullptr ? static_cast<const void*>(p.order + entry)
                                            : values + std::int64_t{entry} * stride);
  }
  cuda::await_predecessor();

  // The sums start from the guess, while it is checked.
  const auto range = p.range_of(row);
  Lane<T, Width> sums;
#pragma unroll 1
  for (auto tried = guess;; tried = range) {
    sums = {};

#pragma unroll 1
    for (unsigned first = tried.begin + turn; first < tried.end; first += turns * kGathersAtOnce) {
      unsigned sources[kGathersAtOnce];
      unsigned positions[kGathersAtOnce];
      Stored factors[kGathersAtOnce];
#pragma unroll
      for (int i = 0; i < kGathersAtOnce; ++i) positions[i] = min(first + i * turns, tried.end - 1);
#pragma unroll
      for (int i = 0; i < kGathersAtOnce; ++i) sources[i] = columns[positions[i]];
      if (p.order != nullptr) {
#pragma unroll
        for (int i = 0; i < kGathersAtOnce; ++i)
          positions[i] = min(static_cast<unsigned>(p.order[positions[i]]), p.entry_count - 1);
      }
#pragma unroll
      for (int i = 0; i < kGathersAtOnce; ++i)
        factors[i] = load(values + std::int64_t{static_cast<int>(positions[i])} * stride);
      StoredLane<Stored, Width> rows[kGathersAtOnce];
#pragma unroll
      for (int i = 0; i < kGathersAtOnce; ++i) {
        if (sizeof(Column) == 2) sources[i] = window + ((sources[i] - window) & 0xffff);
        rows[i].load(x[static_cast<int>(min(sources[i], p.column_count - 1))]);
      }
#pragma unroll
      for (int i = 0; i < kGathersAtOnce; ++i) {
        const T factor = convert<T>(factors[i]);
        if (first + i * turns < tried.end && sources[i] < p.column_count)
          rows[i].add_times(p.values.conjugate ? conjugate(factor) : factor, sums);
      }
    }
    if (tried.begin == range.begin && tried.end == range.end) break;
  }

#pragma unroll 1
  for (int mask = 1 << p.slices.lanes_log2; mask < 1 << p.team_log2; mask *= 2)
    sums.add(cuda::shuffle_xor(sums, mask));
#pragma unroll
  for (int i = 0; i < Width; ++i) sums.at[i] = p.values.negated ? -sums.at[i] : sums.at[i];
  if (turn == 0 && team < p.teams) out.write(0, sums);
}

}  // namespace

void multiply_by_teams(const Context& context, const RowSchedule& plan) {
  const RowProduct& product = plan.product;
  const Entries& rows = product.rows;
  const auto teams = static_cast<int>(rows.row_count * plan.panels);
  const int team_log2 = plan.slices.lanes_log2 + *plan.turns_log2;
  const cuda::Grid grid{.blocks = ceil_div(std::int64_t{teams} << team_log2, plan.threads),
                        .threads = plan.threads};
  const ShortRowParams params{rows.rows.as<unsigned>(),
                              static_cast<int>(rows.rows.stride * rows.rows.width / 4),
                              rows.columns.data,
                              product.order.as<int>(),

                              has_aligned_rows(product.out, kOut, product.batch),
                              static_cast<unsigned>(rows.column_count),
                              static_cast<unsigned>(rows.count),
                              static_cast<unsigned>(product.longest_row),
                              product.window,
                              product.values,
                              product.x,
                              product.out,
                              static_cast<int>(product.width),
                              plan.slices,
                              team_log2,
                              SmallDivisor(static_cast<int>(plan.slices.count)),
                              SmallDivisor(static_cast<int>(rows.row_count)),
                              teams,
                              cuda::Portions(plan.x_prefetch_bytes, grid.blocks),
                              BatchIndexer(product.batch)};
  visit_slicing(product.out.dtype, plan.slices,
                [&]<class Stored, int Width, class Index>(
                    Tag<Stored>, std::integral_constant<int, Width>, Tag<Index>) {
                  cuda::Launcher{context}(rows.columns.width == 2
                                              ? multiply_short_rows<Stored, Width, std::uint16_t>
                                              : multiply_short_rows<Stored, Width, std::int32_t>,
                                          grid, params);
                });
}

}  // namespace warpfuse::sparse_family
