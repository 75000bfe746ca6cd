// A sparse matrix whose rows are of much the same length, times a dense one.
//
// A team takes each row, and a block sweeps over neighbouring rows, whose common rows of x stay in
// the L1 cache. With no shared memory, that cache is at its largest. Each lane of a quad reads one
// entry, a round ahead, and shuffles it to the others.
#include "sparse/cuda/teams.cuh"

namespace warpfuse::sparse_family {
namespace {

struct MatrixTeamParams : TeamParams {
  bool aligned_out;
  int width;
  Slicing slices;
  int teams;  ///< in a block
  int block_rows;
  SmallDivisor by_slices;
  SmallDivisor by_blocks;

  __device__ __forceinline__ unsigned start(unsigned row) const {
    return *RowFinder<unsigned, int>(starts, start_words)[row];
  }
};

template <class Stored, class Column>
__device__ __forceinline__ void prefetch_rows(const MatrixTeamParams& p, const Stored* values,
                                              unsigned first_row, unsigned end_row) {
  const RowFinder<unsigned, int> starts(p.starts, p.start_words);
  // Past the L1 cache, because the predecessor may yet write them.
  const unsigned begin = min(__ldcg(starts[first_row]), p.entry_count);
  const unsigned end = min(__ldcg(starts[end_row]), p.entry_count);
  if (begin >= end) return;
  const int count = min(end - begin, 1U << 16);
  cuda::prefetch_range_to_l2(static_cast<const Column*>(p.columns) + begin, count * sizeof(Column));
  if (p.order != nullptr) return cuda::prefetch_range_to_l2(p.order + begin, count * sizeof(int));
  if (p.values.stride == 1) cuda::prefetch_range_to_l2(values + begin, count * sizeof(Stored));
}

/// Few, so that many loads are in flight, but enough that none spills.
template <class Stored, int Width>
constexpr int kRegisters = std::is_same_v<Stored, float> ? 48
                           : sizeof(Stored) <= 8 && sizeof(Lane<Computed<Stored>, Width>) <= 16
                               ? 56
                               : 72;

template <class Stored, int Width, class Column>
__global__ void __maxnreg__((kRegisters<Stored, Width>))
    multiply_by_teams(const __grid_constant__ MatrixTeamParams p) {
  using T = Computed<Stored>;
  const auto [rest, slice] = p.by_slices.divide(blockIdx.x);
  const auto [matrix, block] = p.by_blocks.divide(rest);
  const Offsets offsets = offsets_of(p.batch, matrix);
  const unsigned first_row = block * p.block_rows;
  const unsigned end_row = min(first_row + p.block_rows, p.row_count);
  const int lanes = 1 << p.slices.lanes_log2;
  const int team_log2 = p.slices.lanes_log2 + p.turns_log2;
  const int turn = (threadIdx.x & ((1 << team_log2) - 1)) >> p.slices.lanes_log2;
  const int column = slice * p.slices.width + (threadIdx.x & (lanes - 1)) * Width;
  const auto window = static_cast<unsigned>(p.window.start(first_row));
  const RowFinder<Stored, int> values(p.values.as<Stored>() + offsets[kValues], p.values.stride);
  const RowFinder<Stored, int> x(
      p.x.as<Stored>() + offsets[kIn] + (column < p.width ? column : 0) * p.x.column_stride,
      p.x.row_stride);
  if (threadIdx.x == 0 && cuda::starts_early()) {
    p.x_portions.prefetch(p.x.data);
    prefetch_rows<Stored, Column>(p, values[0], first_row, end_row);
  }
  cuda::await_predecessor();

  unsigned row = first_row + (threadIdx.x >> team_log2);
  unsigned entry = 0;
  unsigned end = 0;
  unsigned next_begin = 0;
  unsigned next_end = 0;
  const auto look_at = [&](unsigned next_row) {
    next_begin = p.start(min(next_row, end_row));
    next_end = p.start(min(next_row + 1, end_row));
  };
  const auto enter_next_row = [&] {
    entry = next_begin;
    end = next_end;
    p.confine(entry, end);
    entry += turn * kQuad + threadIdx.x % kQuad;
  };
  unsigned stored_column = 0;
  Stored stored_value{};
  const auto read_entry = [&] {
    if (entry >= end) return;
    stored_column = static_cast<const Column*>(p.columns)[entry];
    stored_value =
        load(values[p.order != nullptr ? min(p.order[entry], p.entry_count - 1) : entry]);
  };
  look_at(row);
  enter_next_row();
  look_at(row + p.teams);
  read_entry();

  Lane<T, Width> sums{};
#pragma unroll 1
  for (;;) {
    const unsigned own_column = p.column<Column>(stored_column, window);
    const bool counts = entry < end && own_column < p.column_count;
    const int source = counts ? static_cast<int>(own_column) : -1;
    const T factor = counts ? p.values.apply_signs(convert<T>(stored_value)) : T{};
    StoredLane<Stored, Width> gathered[kQuad];
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      if (const int shared = cuda::shuffle(source, i, kQuad); shared >= 0)
        gathered[i].load(x[shared]);
    }
    entry += kQuad << p.turns_log2;
    const bool rows_end = !__any_sync(cuda::kAllLanes, entry < end);
    if (rows_end) enter_next_row();
    read_entry();
#pragma unroll
    for (int i = 0; i < kQuad; ++i) gathered[i].add_times(cuda::shuffle(factor, i, kQuad), sums);
    if (!rows_end) continue;

#pragma unroll 1
    for (int mask = lanes; mask < 1 << team_log2; mask *= 2)
      sums.add(cuda::shuffle_xor(sums, mask));
    if (row < end_row && turn == 0) {
      LaneOut<Stored>(p.out, p.aligned_out, offsets[kOut], column, p.width,
                      std::integral_constant<int, Width>{})
          .write(row, sums);
    }
    sums = {};
    row += p.teams;
    if (__all_sync(cuda::kAllLanes, row >= end_row)) return;
    look_at(row + p.teams);
  }
}

}  // namespace

void multiply_matrix_by_teams(const Context& context, const RowSchedule& plan) {
  const RowProduct& product = plan.product;
  const Teams& teams = *plan.teams;
  const MatrixTeamParams params{TeamParams(plan),
                                has_aligned_rows(product.out, kOut, product.batch),
                                static_cast<int>(product.width),
                                plan.slices,
                                teams.in_block,
                                teams.block_rows(),
                                SmallDivisor(static_cast<int>(plan.slices.count)),
                                SmallDivisor(static_cast<int>(teams.blocks_per_panel))};
  const auto launch = [&]<class Stored, int Width, class Index>(
                          Tag<Stored>, std::integral_constant<int, Width>, Tag<Index>) {
    cuda::Launcher{context}(
        product.rows.columns.width == 2 ? multiply_by_teams<Stored, Width, std::uint16_t>
                                        : multiply_by_teams<Stored, Width, unsigned>,
        {.blocks = teams.blocks_per_panel * plan.panels, .threads = plan.threads}, params);
  };
  visit_slicing(product.out.dtype, plan.slices, launch);
}

}  // namespace warpfuse::sparse_family
