// What a survey writes, on the pattern's device. Python hands it back as an option.
#pragma once

#include <cstdint>

#include "core/portability.hpp"
#include "sparse/entries.hpp"

namespace warpfuse::sparse_family {

struct Findings {
  enum Flag : std::uint8_t { kChecked = 1, kRowsAscend = 2, kColumnsAscend = 4, kDistinct = 8 };
  enum Fault : std::uint8_t { kNone, kInRows, kInColumns };
  static constexpr int kWords = 8;

  std::int64_t flags = 0;
  std::int64_t longest_row = 0;
  std::int64_t longest_column = 0;
  std::int64_t lowest_diagonal = 0;
  std::int64_t highest_diagonal = 0;
  /// The first wrong element of `rows`, or else of `columns`.
  std::int64_t fault = kNone;
  std::int64_t fault_position = 0;
  std::int64_t fault_value = 0;
};

/// Lengths that `indptr` does not give are counted in at most this many buckets, by the index's low
/// bits. That bounds them from above, in little memory.
inline constexpr std::int64_t kLengthBuckets = 1 << 20;

/// Counting serves only to save a launch, so past this many entries the bound is `count` itself.
inline constexpr std::int64_t kMostEntriesCounted = 1 << 22;

/// Whether element `i` of a CSR pattern's `rows` is wrong. With `padded`, rows may end early.
WARPFUSE_SHARED bool is_wrong_start(const Entries& entries, std::int64_t i, bool padded) {
  const std::int64_t start = entries.rows[i];
  if (i == 0 ? start != 0 : start < entries.rows[i - 1]) return true;
  return start > entries.count || (i == entries.row_count && !padded && start != entries.count);
}

/// What a pass over a pattern gathers. Tallies of its parts merge in any order.
struct Tally {
  static constexpr std::int64_t kNever = INT64_MAX;
  /// Bits of `disorder`. A pattern whose places rise strictly, either way, has no duplicates.
  enum Disorder : std::uint8_t { kRows = 1, kColumns = 2, kRowMajor = 4, kColumnMajor = 8 };

  std::int64_t wrong_row = kNever;  ///< a position in `rows`
  std::int64_t wrong_column = kNever;
  std::int64_t lowest_diagonal = kNever;
  std::int64_t highest_diagonal = -kNever;
  std::int64_t longest_row = 0;
  std::int64_t longest_column = 0;
  std::int64_t disorder = 0;

  /// For each entry but those past the last row. Returns whether it is in range.
  WARPFUSE_SHARED bool note(const Entries& entries, std::int64_t entry, std::int64_t row,
                            std::int64_t column) {
    if (entries.format == Format::coo && !in_range(row, entries.row_count)) lower(wrong_row, entry);
    if (!in_range(column, entries.column_count)) lower(wrong_column, entry);
    if (!entries.holds(row, column)) return false;
    lower(lowest_diagonal, column - row);
    raise(highest_diagonal, column - row);
    return true;
  }

  /// For each two of those that are neighbours.
  WARPFUSE_SHARED void note_step(std::int64_t row, std::int64_t column, std::int64_t next_row,
                                 std::int64_t next_column) {
    if (next_row < row) disorder |= kRows | kRowMajor;
    if (next_column < column) disorder |= kColumns | kColumnMajor;
    if (next_row == row && next_column <= column) disorder |= kRowMajor;
    if (next_column == column && next_row <= row) disorder |= kColumnMajor;
  }

  WARPFUSE_SHARED void merge(const Tally& other) {
    lower(wrong_row, other.wrong_row);
    lower(wrong_column, other.wrong_column);
    lower(lowest_diagonal, other.lowest_diagonal);
    raise(highest_diagonal, other.highest_diagonal);
    raise(longest_row, other.longest_row);
    raise(longest_column, other.longest_column);
    disorder |= other.disorder;
  }

  /// Bounds are rounded outwards, so that similar patterns share what a tracer compiled.
  [[nodiscard]] WARPFUSE_SHARED Findings findings(const Entries& entries) const {
    if (wrong_row != kNever) return fault(Findings::kInRows, wrong_row, entries.rows);
    if (wrong_column != kNever) return fault(Findings::kInColumns, wrong_column, entries.columns);
    constexpr std::int64_t kDiagonals = 1024;
    constexpr int kUnordered = kRowMajor | kColumnMajor;
    const bool counted = entries.count <= kMostEntriesCounted;
    const bool has_entries = lowest_diagonal != kNever;
    Findings found;
    found.flags = Findings::kChecked;
    if ((disorder & kRows) == 0) found.flags |= Findings::kRowsAscend;
    if ((disorder & kColumns) == 0) found.flags |= Findings::kColumnsAscend;
    if ((disorder & kUnordered) != kUnordered) found.flags |= Findings::kDistinct;
    found.longest_row =
        power_of_two(counted || entries.format == Format::csr ? longest_row : entries.count);
    found.longest_column = power_of_two(counted ? longest_column : entries.count);
    found.lowest_diagonal = has_entries ? lowest_diagonal & -kDiagonals : 0;
    found.highest_diagonal = has_entries ? highest_diagonal | (kDiagonals - 1) : 0;
    return found;
  }

  WARPFUSE_SHARED static void lower(std::int64_t& least, std::int64_t value) {
    if (value < least) least = value;
  }

  WARPFUSE_SHARED static void raise(std::int64_t& most, std::int64_t value) {
    if (value > most) most = value;
  }

 private:
  WARPFUSE_SHARED static std::int64_t power_of_two(std::int64_t least) {
    std::int64_t power = 1;
    while (power < least) power *= 2;
    return power;
  }

  WARPFUSE_SHARED static Findings fault(Findings::Fault kind, std::int64_t position,
                                        const Indices& array) {
    return {.fault = kind, .fault_position = position, .fault_value = array[position]};
  }
};

}  // namespace warpfuse::sparse_family
