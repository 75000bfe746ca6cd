// A thread's group of neighbouring entries, read in 16-byte loads where the arrays allow.
#pragma once

#include "sparse/cuda/shares.cuh"

namespace warpfuse::sparse_family {

/// Reads the first `count` of a group, or all of it if `packed`.
template <class Stored, class Out>
__device__ __forceinline__ void read_group(const Stored* array, std::int64_t first,
                                           std::int64_t stride, bool packed, int count,
                                           Out (&out)[kGroup]) {
  if (packed) {
    constexpr int kWidth = kPackWidth<Stored>;
    const auto* packs = reinterpret_cast<const Pack<Stored, kWidth>*>(array + first);
#pragma unroll
    for (int i = 0; i < kGroup; i += kWidth) {
      const auto pack = load_once(packs + i / kWidth);
#pragma unroll
      for (int j = 0; j < kWidth; ++j) out[i + j] = convert<Out>(pack.elements[j]);
    }
    return;
  }
  const Stored* address = array + first * stride;
#pragma unroll
  for (int i = 0; i < kGroup; ++i, address += stride)
    out[i] = convert<Out>(i < count ? load(address) : Stored{});
}

/// Makes a group's indices negative outside the share.
template <class Index>
__device__ __forceinline__ void drop_outside(const Share& share, int first,
                                             Index (&indices)[kGroup]) {
  if (first >= share.begin && first + kGroup <= share.end) return;
  const unsigned inside =
      ~0U << max(share.begin - first, 0) & ~(~0U << min(share.end - first, kGroup));
#pragma unroll
  for (int i = 0; i < kGroup; ++i) indices[i] = (inside >> i & 1U) != 0 ? indices[i] : -1;
}

/// How a kernel's columns are stored. Any takes every product, and the others are faster.
struct AnyColumn {};

template <class Column>
using IndexOf = std::conditional_t<std::is_same_v<Column, AnyColumn>, std::int64_t, std::int32_t>;

template <class Stored, class Column>
struct EntryGroup {
  using T = Computed<Stored>;
  using Index = IndexOf<Column>;
  static constexpr bool kAny = std::is_same_v<Column, AnyColumn>;

  Index columns[kGroup];  ///< negative outside the share
  T values[kGroup];       ///< anything outside it, and without their signs

  /// The share has at least one of the entries from `first` on.
  __device__ __forceinline__ EntryGroup(const RowParams& p, const Place& place, const Share& share,
                                        int first) {
    const std::int64_t entry = share.first_entry + first;
    const int count = share.end - first;
    const bool whole = entry + kGroup <= p.rows.count;
    const Stored* stored = p.values.as<Stored>() + place.values;
    const auto read_indices = [&](const Indices& array, bool packed, Index(&out)[kGroup]) {
      if (!kAny || array.width == 4) {
        read_group(array.as<std::int32_t>(), entry, array.stride, packed && whole, count, out);
      } else if constexpr (kAny) {
        read_group(array.as<std::int64_t>(), entry, array.stride, packed && whole, count, out);
      }
    };
    const bool low_bits = kAny ? p.rows.columns.width == 2 : sizeof(Column) == 2;

    Pack<std::uint16_t, kGroup> lows;
    if (low_bits) {
      // A plan's sections are padded to whole packs.
      lows =
          load_once(reinterpret_cast<decltype(lows)*>(p.rows.columns.as<std::uint16_t>() + entry));
    } else if (!kAny || !p.columns_follow_order) {
      read_indices(p.rows.columns, p.packed_columns, columns);
    }

    if (p.order.given()) {
      Index positions[kGroup];
      read_indices(p.order, true, positions);
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        using Unsigned = std::make_unsigned_t<Index>;
        const auto position = static_cast<Index>(
            min(static_cast<Unsigned>(positions[i]), static_cast<Unsigned>(p.rows.count - 1)));
        values[i] = convert<T>(load(RowFinder<Stored, Index>(stored, p.values.stride)[position]));
        if (kAny && p.columns_follow_order) columns[i] = p.rows.columns[position];
      }
    } else {
      read_group(stored, entry, p.values.stride, p.packed_values && whole, count, values);
    }

    if (low_bits) {
      const auto start = static_cast<Index>(p.window.start(share.first_row));
#pragma unroll
      for (int i = 0; i < kGroup; ++i) columns[i] = Window::column(start, lows.elements[i]);
    }
    drop_outside(share, first, columns);
  }
};

/// Calls `f(Tag<Column>{})` for the fastest kind that takes a product, if `may_be_narrow`.
template <class F>
void visit_columns(const RowProduct& product, bool may_be_narrow, const F& f) {
  if (!may_be_narrow || !is_narrow(product)) return f(Tag<AnyColumn>{});
  product.rows.columns.width == 2 ? f(Tag<std::uint16_t>{}) : f(Tag<std::int32_t>{});
}

}  // namespace warpfuse::sparse_family
