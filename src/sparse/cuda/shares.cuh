// What a block of a product by rows finds out about its shares of the work.
#pragma once

#include "cuda/bulk_prefetch.cuh"
#include "cuda/launch.cuh"
#include "cuda/warp.cuh"
#include "sparse/cuda/batch.cuh"
#include "sparse/cuda/kernels.hpp"
#include "sparse/cuda/lanes.cuh"

namespace warpfuse::sparse_family {

/// Within the arrays, whatever the cuts hold. It counts entries from `first_entry`, which is up to
/// a group early, so that loads are aligned.
struct alignas(16) Share {
  std::int64_t first_entry;
  std::int64_t first_row;
  int rows;
  int begin;
  int end;
  bool continues_row;  ///< its first row began in an earlier share
  bool leaves_row;     ///< its last row ends in a later one

  /// Which of the share's two pieces a row's sum is, or -1 if it is the whole.
  __device__ __forceinline__ int piece_of(int row) const {
    if (row == 0 && continues_row) return 0;
    return row == rows - 1 && leaves_row ? 1 : -1;
  }
};

/// The entries of one of a share's rows.
struct Span {
  int begin;
  int end;
};

/// Where a block works. Offsets are of the panel's matrix.
struct alignas(16) Place {
  std::int64_t values;
  std::int64_t x;
  std::int64_t out;
  std::int64_t first_column;
  int first_share;
  int shares;
  int panel;  ///< within the launch
};

struct RowParams {
  Entries rows;
  std::int64_t start_words;  ///< from one row's start to the next
  Window window;
  Indices order;
  bool columns_follow_order;
  /// Whether a group of these moves in wide loads.
  bool packed_columns;
  bool packed_values;
  bool aligned_out;
  Values values;
  int value_bytes;
  Dense x;
  Dense out;
  std::int64_t width;
  Slicing slices;
  int step;
  int whole_rows;
  void* pieces;
  std::int64_t first_term;
  bool adds_to_out;

  const Cut* cuts;
  std::int64_t last_cut;
  int cuts_per_share;
  int shares;
  int shares_per_block;
  bool looks_ahead;
  cuda::Portions x_portions;
  bool by_panels;
  SmallDivisor by_inner;
  Divisor by_slices;
  std::int64_t first_panel;
  BatchIndexer batch;

  RowParams(const RowPass& pass, int shares_per_block)
      : RowParams(pass, pass.plan, pass.plan.product, shares_per_block) {}

  __device__ __forceinline__ Place place(int block) const {
    const auto [outer, inner] = by_inner.divide(block);
    const int panel = by_panels ? outer : inner;
    const int first_share = (by_panels ? inner : outer) * shares_per_block;
    const auto [matrix, slice] = by_slices.divide(first_panel + panel);
    const Offsets offsets = offsets_of(batch, matrix);
    return {offsets[kValues],
            offsets[kIn],
            offsets[kOut],
            slice * slices.width,
            first_share,
            min(shares_per_block, shares - first_share),
            panel};
  }

  /// The one before a share. It bypasses the L1 cache, because it may be read too early.
  __device__ __forceinline__ Cut cut(int share) const {
    const Cut& stored = cuts[min(std::int64_t{share} * cuts_per_share, last_cut)];
    return {__ldcg(&stored.row), __ldcg(&stored.begin), __ldcg(&stored.end)};
  }

  __device__ __forceinline__ bool is_sound(const Cut& cut) const {
    return in_range(cut.row, rows.row_count) && in_range(cut.end, rows.count + 1) &&
           in_range(cut.begin, cut.end + 1);
  }

  __device__ __forceinline__ Boundary boundary(const Cut& cut, int share) const {
    if (is_sound(cut)) return boundary_at(cut, std::int64_t{share} * step, whole_rows);
    return {rows.row_count, in_range(cut.begin, rows.count) ? cut.begin : rows.count, false};
  }

  /// By a whole warp, of which each lane has the cut before its own share.
  __device__ __forceinline__ Share share(const Cut& cut, int index) const {
    const Boundary from = boundary(cut, index);
    const std::int64_t end_row = cuda::shuffle_down(from.row + (from.splits_row ? 1 : 0), 1);
    const std::int64_t end_entry = cuda::shuffle_down(from.entry, 1);
    const bool leaves_row = cuda::shuffle_down(int{from.splits_row}, 1) != 0;
    const bool sound = in_range(end_row - from.row, step + 2) &&
                       in_range(end_entry - from.entry, step + whole_rows + 1);
    const int lead = static_cast<int>(from.entry) & (kGroup - 1);
    return {from.entry - lead,
            from.row,
            sound ? static_cast<int>(end_row - from.row) : 0,
            lead,
            lead + (sound ? static_cast<int>(end_entry - from.entry) : 0),
            from.splits_row,
            leaves_row};
  }

  /// Only the first and last rows can reach far outside the share, so low words are enough.
  template <class Index>
  __device__ __forceinline__ Span raw_span(const Share& share, int row) const {
    const RowFinder<int, Index> starts(rows.rows.as<int>(), start_words);
    const Index number = static_cast<Index>(share.first_row) + row;
    return {load_once(starts[number]), load_once(starts[number + 1])};
  }

  /// Apart from the above, so that other loads can start in between.
  static __device__ __forceinline__ Span span(const Share& share, int row, Span raw) {
    const auto within = [&](int start) {
      const auto entry = static_cast<unsigned>(start) - static_cast<unsigned>(share.first_entry);
      return static_cast<int>(min(entry, static_cast<unsigned>(share.end)));
    };
    return {row == 0 ? share.begin : within(raw.begin),
            row == share.rows - 1 ? share.end : within(raw.end)};
  }

  /// Starts a share's arrays towards the L2 cache. One thread does it.
  __device__ __forceinline__ void prefetch(const Place& place, const Share& share) const {
    const auto fetch = [](const Indices& array, std::int64_t first, int count) {
      if (array.stride != 1 || !array.given()) return;
      cuda::prefetch_range_to_l2(array.advanced(first).data, count * array.width);
    };
    fetch(rows.rows, share.first_row, share.rows);
    fetch(order.given() ? order : Indices{values.data, values.stride, value_bytes},
          share.first_entry + (order.given() ? 0 : place.values), share.end);
    if (!columns_follow_order) fetch(rows.columns, share.first_entry, share.end);
  }

  template <class T>
  __device__ __forceinline__ T* piece(int panel, int share, int which) const {
    return static_cast<T*>(pieces) +
           ((std::int64_t{panel} * shares + share) * 2 + which) * slices.width;
  }

 private:
  static bool is_aligned(const void* data, std::int64_t stride) {
    return stride == 1 && reinterpret_cast<std::uintptr_t>(data) % cuda::kPackBytes == 0;
  }

  RowParams(const RowPass& pass, const RowSchedule& plan, const RowProduct& product, int per_block)
      : rows(product.rows),
        start_words(rows.rows.word_stride()),
        window(product.window),
        order(product.order),
        columns_follow_order(product.columns_follow_order),
        packed_columns(is_aligned(rows.columns.data, rows.columns.stride)),
        packed_values(
            has_aligned_rows({product.values, 0, product.values.stride}, kValues, product.batch)),
        aligned_out(has_aligned_rows(product.out, kOut, product.batch)),
        values(product.values),
        value_bytes(itemsize(values.dtype)),
        x(product.x),
        out(product.out),
        width(product.width),
        slices(plan.slices),
        step(plan.step),
        whole_rows(plan.whole_rows),
        pieces(pass.pieces),
        first_term(pass.first_term),
        adds_to_out(pass.first_term > 0),
        cuts(pass.cuts),
        last_cut(cut_count(rows.row_count, rows.count, plan.step / pass.cuts_per_share) - 1),
        cuts_per_share(pass.cuts_per_share),
        shares(static_cast<int>(plan.shares)),
        shares_per_block(per_block),
        looks_ahead(plan.looks_ahead),
        x_portions(plan.x_prefetch_bytes, plan.blocks_per_panel() * pass.panels),
        by_panels(plan.by_panels),
        by_inner(static_cast<int>(by_panels ? ceil_div(plan.shares, per_block) : pass.panels)),
        by_slices(plan.slices.count),
        first_panel(pass.first_panel),
        batch(product.batch) {}
};

/// A block's place and shares, in shared memory.
struct Assignment {
  /// About as many as can be resident beside a predecessor.
  static constexpr int kEarlyBlocks = 1024;

  Place place;
  Share shares[kMostSharesPerBlock];

  /// For the whole block, in place of `await_predecessor`. It ends in a barrier.
  ///
  /// A block that may start early works from what the cuts hold then, and afterwards checks them.
  __device__ __forceinline__ void await(const RowParams& p) {
    if (threadIdx.x >= kWarp) {
      if (threadIdx.x == kWarp) p.x_portions.prefetch(p.x.data);
      cuda::await_predecessor();
    } else {
      const Place own = p.place(blockIdx.x);
      const int lane = min(static_cast<int>(threadIdx.x), own.shares);
      const int index = own.first_share + lane;
      if (threadIdx.x == 0) place = own;
      bool early = blockIdx.x < kEarlyBlocks;
      if (!early) cuda::await_predecessor();
      for (Cut cut = p.cut(index);; early = false) {
        const Share share = p.share(cut, index);
        if (threadIdx.x < own.shares) shares[lane] = share;
        if (!early) break;
        if (threadIdx.x == 0) p.prefetch(own, share);
        cuda::await_predecessor();
        const Cut guess = std::exchange(cut, p.cut(index));
        if (__all_sync(cuda::kAllLanes,
                       cut.row == guess.row && cut.begin == guess.begin && cut.end == guess.end))
          break;
      }
    }
    __syncthreads();
  }

  /// While the block works on share i. The last warp has the fewest entries.
  __device__ __forceinline__ void prefetch_after(const RowParams& p, int i) const {
    if (threadIdx.x == blockDim.x - 1 && p.looks_ahead && i + 1 < place.shares)
      p.prefetch(place, shares[i + 1]);
  }
};

}  // namespace warpfuse::sparse_family
