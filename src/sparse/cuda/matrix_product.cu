// A sparse matrix times a dense one, in a fixed order.
//
// Teams take equal runs of the share's entries (team_walk.cuh), and write each row that lies within
// their run. Whoever ends any other row adds what earlier teams left of it. Runs are short, so that
// a block works on few rows at a time and their common rows of x stay in the L1 cache.
#include "sparse/cuda/entry_group.cuh"
#include "sparse/cuda/team_walk.cuh"

namespace warpfuse::sparse_family {
namespace {

/// A row's mark has its number in the share, plus 1, and above that its first entry, plus 1. That
/// is 0 for a piece.
constexpr int kRowBits = 16;
constexpr unsigned kRowMask = (1U << kRowBits) - 1;
/// Ends the entries before a share's first, and the piece that ends in a later share.
constexpr unsigned kLeadMark = kRowMask;
constexpr unsigned kOpenMark = kRowMask - 1;

/// Returns whether any of the share's own entries is padding.
template <class Stored, class Column, class Index>
__device__ __forceinline__ bool stage_group(
    const RowParams& p, const Place& place, const Share& share, int first,
    const StagedEntries<Computed<Stored>, Index, unsigned>& staged) {
  using T = Computed<Stored>;
  const EntryGroup<Stored, Column> group(p, place, share, first);
  Lane<Index, kGroup> sources;
  Lane<T, kGroup> values;
  bool has_padding = false;
#pragma unroll
  for (int i = 0; i < kGroup; ++i) {
    const bool valid = is_below<IndexOf<Column>>(group.columns[i], p.rows.column_count);
    const bool padding = !valid && first + i >= share.begin && first + i < share.end;
    sources.at[i] = valid                                 ? static_cast<Index>(group.columns[i])
                    : padding || p.rows.column_count == 0 ? -1
                                                          : 0;
    values.at[i] = valid ? p.values.apply_signs(group.values[i]) : T{};
    has_padding |= sources.at[i] < 0;
  }
  *reinterpret_cast<decltype(sources)*>(staged.sources + staged.slot(first)) = sources;
  *reinterpret_cast<decltype(values)*>(staged.values + staged.slot(first)) = values;
  return has_padding;
}

/// As many as fit without spilling registers.
template <class Stored, int Width, class Column>
constexpr int kResidentBlocks =
    Width > 1 && kDTypeOf<Stored> == DType::f32 && !std::is_same_v<Column, AnyColumn> ? 4 : 3;

template <class Stored, int Width, class Index, class Column>
__global__ void __launch_bounds__(kBlock, kResidentBlocks<Stored, Width, Column>)
multiply_rows(const __grid_constant__ RowParams p) {
  using T = Computed<Stored>;
  using Sums = Lane<T, Width>;
  extern __shared__ uint4 storage[];
  __shared__ Assignment work;
  __shared__ Sums tails[kBlock];
  __shared__ Sums heads[kBlock + kWarp];  // and then the open row's
  __shared__ int open_row_begin;
  const int capacity = p.step + p.whole_rows + kGroup;
  const StagedEntries<T, Index, unsigned> staged(storage, capacity);
  const int thread = threadIdx.x;
  const int lanes = 1 << p.slices.lanes_log2;

#pragma unroll 1
  for (int i = thread; i < staged.slots(capacity) / 4; i += kBlock)
    reinterpret_cast<uint4*>(staged.marks)[i] = {};
  work.await(p);
  const Share& share = work.shares[0];
  if (share.rows == 0) return;

  // The last threads take the rows, and the first the entries.
  const int first_row = kBlock - 1 - thread;
  Span first_span{};
  if (first_row < share.rows) first_span = p.raw_span<IndexOf<Column>>(share, first_row);
  bool has_padding = false;
#pragma unroll 1
  for (int first = thread * kGroup; first < share.end; first += kBlock * kGroup)
    has_padding |= stage_group<Stored, Column>(p, work.place, share, first, staged);

  const Team team = Team::of(p.slices, share.end);
  const std::int64_t column = work.place.first_column + team.lane * Width;
  const LaneOut<Stored> out(p.out, p.aligned_out,
                            work.place.out + share.first_row * p.out.row_stride, column, p.width,
                            std::integral_constant<int, Width>{});
#pragma unroll 1
  for (int row = first_row; (row & -kWarp) < share.rows; row += kBlock) {
    bool is_empty = false;
    if (row < share.rows) {
      const Span span = p.span(
          share, row, row == first_row ? first_span : p.raw_span<IndexOf<Column>>(share, row));
      const int piece = share.piece_of(row);
      const bool is_open = row == share.rows - 1 && share.leaves_row;
      is_empty = span.begin >= span.end;
      if (is_open) open_row_begin = span.begin;
      if (row == 0 && share.begin > 0) atomicMax(&staged.marks[share.begin - 1], kLeadMark);
      // Atomic only because a faulty indptr can end two rows in one place.
      if (!is_empty) {
        atomicMax(&staged.marks[staged.slot(span.end - 1)],
                  is_open ? kOpenMark : (piece < 0 ? span.begin + 1 : 0) << kRowBits | (row + 1));
      }
    }
    const unsigned empty = __brev(__ballot_sync(cuda::kAllLanes, is_empty));
    if (empty == 0) continue;
#pragma unroll 1
    for (int i = thread % kWarp >> p.slices.lanes_log2; i < kWarp;
         i += kWarp >> p.slices.lanes_log2) {
      if ((empty >> i & 1U) != 0) out.write((row & -kWarp) + i, Sums{});
    }
  }
  has_padding = __syncthreads_or(has_padding);

  const RowFinder<Stored, Index> x(
      p.x.as<Stored>() + work.place.x + (column < p.width ? column : 0) * p.x.column_stride,
      p.x.row_stride);
  const unsigned least_own_mark = static_cast<unsigned>(team.first() + 1) << kRowBits;
  unsigned head_mark = kLeadMark;
  const auto finish = [&](unsigned mark, const Sums& sums) {
    if (mark >= least_own_mark) return out.write((mark & kRowMask) - 1, sums);
    heads[mark == kOpenMark ? kBlock + team.lane : thread] = sums;
    if (mark != kOpenMark) head_mark = mark;
  };

  const int end = min(team.first() + team.run, share.end);
  tails[thread] = has_padding
                      ? walk_past_padding<Stored, Width>(staged, team.first(), end, x, finish)
                      : walk<Stored, Width>(staged, team.first(), end, x, finish);
  __syncthreads();

  const auto complete = [&](int row, Sums sums, int begin, int last_team) {
#pragma unroll 1
    for (int other = last_team - 1; (other + 1) * team.run > begin; --other)
      sums.add(tails[other * lanes + team.lane]);
    const int piece = share.piece_of(row);
    if (piece < 0 || p.pieces == nullptr) return out.write(row, sums);
    reinterpret_cast<Sums*>(
        p.piece<T>(work.place.panel, work.place.first_share, piece))[team.lane] = sums;
  };
  if (head_mark != kLeadMark) {
    complete((head_mark & kRowMask) - 1, heads[thread],
             max(static_cast<int>(head_mark >> kRowBits) - 1, 0), team.number);
  }
  if (share.leaves_row && team.first() < share.end && end == share.end)
    complete(share.rows - 1, heads[kBlock + team.lane], open_row_begin, team.number);
}

}  // namespace

void multiply_matrix(const Context& context, const RowPass& pass) {
  const RowSchedule& plan = pass.plan;
  const auto launch = [&]<class Stored, int Width, class Index>(
                          Tag<Stored>, std::integral_constant<int, Width>, Tag<Index>) {
    visit_columns(plan.product, sizeof(Index) == 4, [&]<class Column>(Tag<Column>) {
      if constexpr (sizeof(Index) <= sizeof(IndexOf<Column>)) {
        using Staged = StagedEntries<Computed<Stored>, Index, unsigned>;
        const cuda::Grid grid{.blocks = plan.shares * pass.panels,
                              .shared_bytes = Staged::bytes(plan.step + plan.whole_rows + kGroup)};
        cuda::Launcher{context}(multiply_rows<Stored, Width, Index, Column>, grid,
                                RowParams(pass, 1));
      }
    });
  };
  visit_slicing(plan.product.out.dtype, plan.slices, launch);
}

}  // namespace warpfuse::sparse_family
