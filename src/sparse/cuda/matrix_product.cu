// A sparse matrix times a dense one, in a fixed order.
//
// Teams take equal runs of the share's entries (team_walk.cuh), and write each row that lies within
// their run. Whoever ends any other row adds what earlier teams left of it. Runs are short, so that
// a block works on few rows at a time and their common rows of x stay in the L1 cache.
#include "cuda/warp.cuh"
#include "sparse/cuda/shares.cuh"
#include "sparse/cuda/team_walk.cuh"

namespace warpfuse::sparse_family {
namespace {

/// A row's mark has its number in the share, plus 1, and above that its first entry, plus 1. That
/// is 0 if it began in an earlier share.
constexpr int kRowBits = 16;
constexpr unsigned kRowMask = (1U << kRowBits) - 1;
constexpr int kStagedAtOnce = 4;

template <class T, class Index, class ReadIndex>
__device__ __forceinline__ void stage_entries(const RowParams& p, const Place& place,
                                              const Share& share, int count,
                                              const StagedEntries<T, Index, unsigned>& staged) {
  using Unsigned = std::make_unsigned_t<ReadIndex>;
  const int own = threadIdx.x / kWarp * kWarp * kStagedAtOnce + threadIdx.x % kWarp;
  for (int first = own; first < count; first += kBlock * kStagedAtOnce) {
    const LoadedEntries<T, ReadIndex, kStagedAtOnce> entries(
        p, share, place.offsets, share.first_entry + first, 0, share.entries - first);
#pragma unroll
    for (int i = 0; i < kStagedAtOnce; ++i) {
      if (first + i * kWarp >= count) break;
      const bool valid =
          static_cast<Unsigned>(entries.columns[i]) < static_cast<Unsigned>(p.rows.column_count);
      const int slot = staged.slot(first + i * kWarp);
      staged.sources[slot] = valid ? static_cast<Index>(entries.columns[i]) : -1;
      staged.values[slot] = valid ? p.values.apply_signs(entries.values[i]) : T{};
    }
  }
}

template <class Stored, int Width, class Index, int Gathers, int Blocks>
__global__ void __launch_bounds__(kBlock, Blocks)
multiply_rows(const __grid_constant__ RowParams p) {
  using T = Computed<Stored>;
  using Sums = Lane<T, Width>;
  extern __shared__ uint4 storage[];
  __shared__ Sums tails[kBlock];
  __shared__ int open_row_begin;
  const int capacity = p.step + p.whole_rows;
  const StagedEntries<T, Index, unsigned> staged(storage, capacity);
  const int thread = threadIdx.x;

  for (int i = thread; i < staged.slots(capacity) / 4; i += kBlock)
    reinterpret_cast<uint4*>(staged.marks)[i] = {};
  const Place place = p.place(blockIdx.x);
  const Share share = p.await_share(place);
  if (share.rows == 0) return;

  const RowParams::Span first_span = p.span(share, thread);
  const int count = (share.entries + Gathers - 1) & -Gathers;
  stage_entries<T, Index, std::int64_t>(p, place, share, count, staged);

  const Team team = Team::of<Gathers>(p.slices, share.entries);
  const std::int64_t column = place.first_column + team.lane * Width;
  const LaneOut<Stored> out(p.out, p.aligned_out,
                            place.offsets[kOut] + share.first_row * p.out.row_stride, column,
                            p.width, std::integral_constant<int, Width>{});
  for (int warp_row = thread & -kWarp; warp_row < share.rows; warp_row += kBlock) {
    const int row = warp_row + thread % kWarp;
    const RowParams::Span span = row == thread ? first_span : p.span(share, row);
    const bool stays_open = row == share.rows - 1 && share.leaves_row;
    if (stays_open) open_row_begin = span.begin;
    if (span.begin < span.end && !stays_open) {
      const unsigned begin = row == 0 && share.continues_row ? 0 : span.begin + 1;
      // Atomic only because a faulty indptr can end two rows in one place.
      atomicMax(&staged.marks[staged.slot(span.end - 1)], begin << kRowBits | (row + 1));
    }
    const unsigned empty =
        __ballot_sync(cuda::kAllLanes, row < share.rows && span.begin >= span.end);
    if (empty == 0) continue;
    for (int i = thread % kWarp >> p.slices.lanes_log2; i < kWarp;
         i += kWarp >> p.slices.lanes_log2) {
      if ((empty >> i & 1U) != 0) out.write(warp_row + i, Sums{});
    }
  }
  __syncthreads();

  const Stored* x =
      p.x.as<Stored>() + place.offsets[kIn] + (column < p.width ? column : 0) * p.x.column_stride;
  const unsigned least_own_mark = static_cast<unsigned>(team.first() + 1) << kRowBits;
  unsigned head_mark = 0;
  Sums head{};
  const Sums tail = walk<Stored, Width, Gathers>(
      staged, team.first(), min(team.first() + team.run, count), x,
      static_cast<Index>(p.x.row_stride * sizeof(Stored)), [&](unsigned mark, const Sums& sums) {
        if (mark >= least_own_mark) return out.write((mark & kRowMask) - 1, sums);
        head_mark = mark;
        head = sums;
      });
  tails[thread] = tail;
  __syncthreads();

  const int lanes = 1 << p.slices.lanes_log2;
  const auto add_tails = [&](Sums& sums, int begin, int end_thread) {
    for (int i = begin / team.run * lanes + team.lane; i < end_thread; i += lanes)
      sums.add(tails[i]);
  };
  const auto leave = [&](int row, const Sums& sums) {
    const int piece = share.piece_of(row);
    if (piece < 0 || p.pieces == nullptr) return out.write(row, sums);
    reinterpret_cast<Sums*>(p.piece<T>(place.panel, place.share, piece))[team.lane] = sums;
  };
  if (head_mark != 0) {
    add_tails(head, max(static_cast<int>(head_mark >> kRowBits) - 1, 0), thread - team.lane);
    leave((head_mark & kRowMask) - 1, head);
  }
  if (share.leaves_row && thread >= kBlock - lanes) {
    Sums open{};
    add_tails(open, open_row_begin, kBlock);
    leave(share.rows - 1, open);
  }
}

}  // namespace

void multiply_matrix(const Context& context, const RowPass& pass) {
  const RowSchedule& plan = pass.plan;
  visit_slicing(plan.product.out.dtype, plan.slices,
                [&]<class Stored, int Width, class Index>(
                    Tag<Stored>, std::integral_constant<int, Width>, Tag<Index>) {
                  using Staged = StagedEntries<Computed<Stored>, Index, unsigned>;
                  auto kernel = multiply_rows<Stored, Width, Index, kGathersAtOnce, 3>;
                  if constexpr (std::is_same_v<Stored, float> && Width == 4) {  // TUNING
                    const int variant = tunable("M_VARIANT", 84);
                    if (variant == 84) kernel = multiply_rows<Stored, Width, Index, 8, 4>;
                    if (variant == 45) kernel = multiply_rows<Stored, Width, Index, 4, 5>;
                    if (variant == 44) kernel = multiply_rows<Stored, Width, Index, 4, 4>;
                    if (variant == 46) kernel = multiply_rows<Stored, Width, Index, 4, 6>;
                  }
                  const cuda::Grid grid{.blocks = plan.shares * pass.panels,
                                        .shared_bytes = Staged::bytes(plan.step + plan.whole_rows)};
                  cuda::Launcher{context}(kernel, grid, RowParams(pass));
                });
}

}  // namespace warpfuse::sparse_family
