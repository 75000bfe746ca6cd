// What a block of a product by rows finds out about its share of the work.
#pragma once

#include "cuda/async_copy.cuh"
#include "cuda/launch.cuh"
#include "sparse/cuda/batch.cuh"
#include "sparse/cuda/elements.cuh"
#include "sparse/cuda/kernels.hpp"

namespace warpfuse::sparse_family {

/// Within the arrays, whatever the cuts hold.
struct Share {
  std::int64_t first_row;
  std::int64_t first_entry;
  int rows;
  int entries;
  bool continues_row;  ///< its first row began in an earlier share
  bool leaves_row;     ///< its last row ends in a later one

  /// Which of the share's two pieces a row's sum is, or -1 if it is the whole.
  __device__ __forceinline__ int piece_of(int row) const {
    if (row == 0 && continues_row) return 0;
    return row == rows - 1 && leaves_row ? 1 : -1;
  }
};

/// Where a block works.
struct Place {
  int share;
  int panel;  ///< within the launch
  std::int64_t first_column;
  Offsets offsets;
};

struct RowParams {
  Entries rows;
  Window window;
  Indices order;
  bool columns_follow_order;
  Values values;
  Dense x;
  Dense out;
  std::int64_t width;
  const Cut* cuts;
  std::int64_t last_cut;
  int cuts_per_share;
  int step;
  int whole_rows;
  int shares;
  int lookahead;
  void* pieces;
  Slicing slices;
  bool by_panels;
  SmallDivisor by_inner;
  Divisor by_slices;
  std::int64_t first_panel;
  std::int64_t first_column;
  bool adds_to_out;
  bool aligned_out;
  BatchIndexer batch;

  explicit RowParams(const RowPass& pass) : RowParams(pass, pass.plan, pass.plan.product) {}

  __device__ __forceinline__ Place place(int block) const {
    const auto [outer, inner] = by_inner.divide(block);
    const int panel = by_panels ? outer : inner;
    const auto [matrix, slice] = by_slices.divide(first_panel + panel);
    return {by_panels ? inner : outer, panel, slice * slices.width, offsets_of(batch, matrix)};
  }

  /// It bypasses the L1 cache, because it may be read before the predecessor has written it.
  __device__ __forceinline__ Cut cut(int share) const {
    const std::int64_t index = std::int64_t{share} * cuts_per_share;
    const Cut& stored = cuts[index < last_cut ? index : last_cut];
    return {clamped(__ldcg(&stored.row), 0, rows.row_count),
            clamped(__ldcg(&stored.begin), 0, rows.count),
            clamped(__ldcg(&stored.end), 0, rows.count)};
  }

  __device__ __forceinline__ Boundary boundary(const Cut& cut, int share) const {
    return boundary_at(cut, std::int64_t{share} * step, whole_rows);
  }

  __device__ __forceinline__ Share share(int index) const {
    const Cut before = cut(index);
    const Cut after = cut(index + 1);
    const Boundary from = boundary(before, index);
    const Boundary to = boundary(after, index + 1);
    const std::int64_t end_row = clamped(to.row + (to.splits_row ? 1 : 0), 0, rows.row_count);
    const auto row_count = static_cast<int>(clamped(end_row - from.row, 0, step + 1));
    const auto entries = static_cast<int>(clamped(to.entry - from.entry, 0, step + whole_rows));
    return {from.row,        from.entry,   row_count, row_count == 0 ? 0 : entries,
            from.splits_row, to.splits_row};
  }

  /// The entries of one of the share's rows, counted from the share's first.
  struct Span {
    int begin;
    int end;
  };

  /// Only the first and last rows can reach far outside the share, so low words are enough.
  __device__ __forceinline__ Span span(const Share& share, int row) const {
    const std::int64_t words = rows.rows.stride * (rows.rows.width / 4);
    const unsigned* low = rows.rows.as<unsigned>() + (share.first_row + row) * words;
    const auto first = static_cast<unsigned>(share.first_entry);
    const auto entries = static_cast<unsigned>(share.entries);
    unsigned begin = row < share.rows ? first : first + entries;
    unsigned end = first + entries;
    if (row > 0 && row < share.rows) begin = low[0];
    if (row + 1 < share.rows) end = low[words];
    return {static_cast<int>(min(begin - first, entries)),
            static_cast<int>(min(end - first, entries))};
  }

  /// Starts a share's arrays towards the L2 cache. One thread does it.
  __device__ __forceinline__ void prefetch(int index, const Offsets& offsets) const {
    if (index >= shares) return;
    const Share ahead = share(index);
    const auto fetch = [](const Indices& array, std::int64_t first, int count) {
      if (array.stride != 1 || !array.given()) return;
      cuda::prefetch_range_to_l2(array.advanced(first).data, count * array.width);
    };
    fetch(rows.rows, ahead.first_row, ahead.rows);
    fetch(order, ahead.first_entry, ahead.entries);
    if (!columns_follow_order) fetch(rows.columns, ahead.first_entry, ahead.entries);
    if (!order.given()) {
      fetch({values.data, values.stride, value_bytes}, offsets[kValues] + ahead.first_entry,
            ahead.entries);
    }
  }

  /// For the whole block, in place of `await_predecessor`. It ends in a barrier.
  __device__ __forceinline__ Share await_share(const Place& place) const {
    __shared__ Share found;
    if (threadIdx.x == 0 && blockIdx.x < lookahead) prefetch(place.share, place.offsets);
    cuda::await_predecessor();
    if (threadIdx.x == 0) found = share(place.share);
    if (threadIdx.x == kWarp && shares_ahead > 0)
      prefetch(place.share + shares_ahead, place.offsets);
    __syncthreads();
    return found;
  }

  template <class T>
  __device__ __forceinline__ T* piece(int panel, int share, int which) const {
    return static_cast<T*>(pieces) +
           ((std::int64_t{panel} * shares + share) * 2 + which) * slices.width;
  }

  int value_bytes;
  int shares_ahead;

 private:
  RowParams(const RowPass& pass, const RowSchedule& plan, const RowProduct& product)
      : rows(product.rows),
        window(product.window),
        order(product.order),
        columns_follow_order(product.columns_follow_order),
        values(product.values),
        x(product.x),
        out(product.out),
        width(product.width),
        cuts(pass.cuts),
        last_cut(cut_count(rows.row_count, rows.count, plan.step / pass.cuts_per_share) - 1),
        cuts_per_share(pass.cuts_per_share),
        step(plan.step),
        whole_rows(plan.whole_rows),
        shares(static_cast<int>(plan.shares)),
        lookahead(tunable("EARLY", 1024)),
        pieces(pass.pieces),
        slices(plan.slices),
        by_panels(plan.by_panels),
        by_inner(static_cast<int>(plan.by_panels ? plan.shares : pass.panels)),
        by_slices(plan.slices.count),
        first_panel(pass.first_panel),
        first_column(pass.first_column),
        adds_to_out(pass.adds_to_out),
        aligned_out(has_aligned_rows(product.out, kOut, product.batch)),
        batch(product.batch),
        value_bytes(itemsize(product.values.dtype)),
        shares_ahead(tunable("AHEAD", 0)) {}
};

/// N entries that lie a warp's width apart, with all their loads in flight together. `Index` holds
/// any column and any position in `order`.
template <class T, class Index, int N>
struct LoadedEntries {
  Index columns[N];  ///< negative for padding, once `checked`
  T values[N];

  /// Entry `first + i·kWarp` is read if `begin ≤ i·kWarp < end`.
  __device__ __forceinline__ LoadedEntries(const RowParams& p, const Share& share,
                                           const Offsets& offsets, std::int64_t first, int begin,
                                           int end) {
    const auto inside = [&](int i) { return i * kWarp >= begin && i * kWarp < end; };
    const auto in_turn = [&](int i) { return first + i * kWarp; };
    const std::int64_t window = p.window.start(share.first_row);
    if (!p.order.given()) {
      read_indices(p.rows.columns, window, columns, inside, in_turn);
      if (p.values.data == nullptr) {
#pragma unroll
        for (int i = 0; i < N; ++i) values[i] = convert<T>(1.0F);
        return;
      }
      const std::int64_t start = offsets[kValues] + first * p.values.stride;
      if (p.values.stride == 1) {
        read_values<true>(p.values, values, inside, [&](int i) { return start + i * kWarp; });
      } else {
        read_values<true>(p.values, values, inside,
                          [&](int i) { return start + i * kWarp * p.values.stride; });
      }
      return;
    }
    Index positions[N];
    read_indices(p.order, 0, positions, inside, in_turn);
    const auto valid = [&](int i) { return in_range(positions[i], p.rows.count); };
    if (p.columns_follow_order) {
      read_indices(p.rows.columns, 0, columns, valid, [&](int i) { return positions[i]; });
    } else {
      read_indices(p.rows.columns, window, columns, inside, in_turn);
    }
    read_values<false>(p.values, values, valid,
                       [&](int i) { return offsets[kValues] + positions[i] * p.values.stride; });
  }

 private:
  /// Gives -1 where not wanted.
  template <class Wanted, class Position>
  static __device__ __forceinline__ void read_indices(const Indices& array, std::int64_t window,
                                                      Index (&out)[N], const Wanted& wanted,
                                                      const Position& position) {
    const auto read = [&]<class Stored>(Tag<Stored>, std::int64_t stride) {
#pragma unroll
      for (int i = 0; i < N; ++i)
        out[i] = wanted(i) ? load_once(array.as<Stored>() + position(i) * stride) : Index{-1};
    };
    if (array.width == 2) {
      read(Tag<std::uint16_t>{}, 1);
      const auto start = static_cast<Index>(window);
#pragma unroll
      for (int i = 0; i < N; ++i) out[i] = wanted(i) ? start + ((out[i] - start) & 0xffff) : -1;
    } else if (sizeof(Index) == 4) {
      read(Tag<std::int32_t>{}, 1);
    } else if (array.width == 4) {
      read(Tag<std::int32_t>{}, array.stride);
    } else {
      read(Tag<std::int64_t>{}, array.stride);
    }
  }
};

/// Whether the kernels with 32-bit indices can take a product.
inline bool has_narrow_indices(const RowProduct& product) {
  const auto narrow = [](const Indices& array) { return array.width <= 4 && array.stride == 1; };
  return narrow(product.rows.columns) && narrow(product.order) &&
         product.rows.column_count < (1 << 30) + (1 << 29);
}

}  // namespace warpfuse::sparse_family
