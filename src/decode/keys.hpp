// Which keys a query sees, where they lie, and how they are scored. Nothing here trusts a length
// or a table's entry, because on the GPU nobody has checked them.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "decode/problems.hpp"

namespace warpfuse::decode {

WARPFUSE_SHARED std::int64_t length_of(const Attention& problem, int row) {
  return problem.lengths.given() ? read_integer(problem.lengths, problem.lengths.offset(row))
                                 : problem.common_length;
}

/// The longest that a row may be before the call.
WARPFUSE_SHARED int length_limit(const Attention& problem) {
  return problem.capacity - (problem.appends() ? problem.sizes.tokens : 0);
}

/// The slots of one row that some query sees: [first, cached), and then any appended at `cached`.
struct Span {
  int first;
  int cached;
  /// Token t sits at this slot plus t, which is negative if the row is shorter than its queries.
  int first_query;
  bool skipped;
};

WARPFUSE_SHARED Span span_of_length(const Attention& problem, std::int64_t length) {
  if (length < 0 || length > length_limit(problem)) return {0, 0, -kMaxDecodeTokens, true};
  const int cached = static_cast<int>(length);
  const int first_query = problem.appends() ? cached : cached - problem.sizes.tokens;
  return {std::max(first_query - problem.scoring.window + 1, 0), cached, first_query, false};
}

WARPFUSE_SHARED Span span_of(const Attention& problem, int row) {
  return span_of_length(problem, length_of(problem, row));
}

/// Past the last key, appended ones included.
WARPFUSE_SHARED int end_position(const Attention& problem, const Span& span) {
  return span.skipped ? 0 : span.first_query + problem.sizes.tokens;
}

/// Going by positions alone.
WARPFUSE_SHARED bool sees(const Scoring& scoring, int query_slot, int key_slot) {
  return static_cast<unsigned>(query_slot - key_slot) < static_cast<unsigned>(scoring.window);
}

WARPFUSE_SHARED float capped(float score, float softcap) {
  return softcap * std::tanh(score * (1 / softcap));
}

/// A place in the caches. A bad table entry gives none: its key and value read as zeros, and
/// nothing is appended there.
struct Place {
  std::int64_t row;
  int slot;

  [[nodiscard]] WARPFUSE_SHARED bool exists() const { return row >= 0; }
};

/// The column of the placement's table that speaks of a position.
WARPFUSE_SHARED int table_column(const Placement& placement, int position) {
  return placement.by_page_size.divide(position).quotient;
}

/// Where a sequence's row of the placement's table starts.
WARPFUSE_SHARED std::int64_t table_row(const Placement& placement, int row) {
  const auto [sequence, beam] = placement.by_beam_width.divide(row);
  return placement.table.offset(sequence, beam);
}

/// The cache row that a table's entry names, or -1.
WARPFUSE_SHARED std::int64_t row_named(const Placement& placement, int row, std::int64_t entry) {
  if (placement.kind == Placement::Kind::relative_beams) {
    if (entry == 0) return row;
    if (entry < 0 || entry >= placement.beam_width) return -1;
    entry += row - placement.by_beam_width.divide(row).remainder;
  }
  return entry >= 0 && entry < placement.cache_rows ? entry : -1;
}

/// Of a position that is in the cache already.
WARPFUSE_SHARED Place place_of(const Placement& placement, int row, int position) {
  if (placement.kind == Placement::Kind::own_row) return {row, position};
  const int column = table_column(placement, position);
  const std::int64_t entry = read_integer(
      placement.table, table_row(placement, row) + column * placement.table.strides[2]);
  const bool paged = placement.kind == Placement::Kind::pages;
  return {row_named(placement, row, entry),
          paged ? position - column * placement.page_size : position};
}

/// Of a position that the call appends: a beam grows in its own row.
WARPFUSE_SHARED Place place_to_append(const Placement& placement, int row, int position) {
  if (placement.kind != Placement::Kind::pages) return {row, position};
  return place_of(placement, row, position);
}

/// From a key's or a value's first channel to another, in elements.
template <class Stored>
WARPFUSE_SHARED std::int64_t channel_offset(const Cache& cache, int channel) {
  constexpr int kPack = 16 / sizeof(Stored);
  return channel / kPack * cache.pack_stride + channel % kPack * cache.values.strides[3];
}

/// What the stored numbers are to be multiplied by. A lazy negation is part of it.
WARPFUSE_SHARED float scale_of(const Cache& cache, int kv_head) {
  const Array<1>& scales = cache.head_scales;
  return cache.values.apply_signs(scales.given() ? read_real(scales, scales.offset(kv_head))
                                                 : cache.scale);
}

}  // namespace warpfuse::decode
