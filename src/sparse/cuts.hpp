// Cuts a product's work into equal steps, however its rows differ in length.
//
// Lay the rows end to end, each as its entries and then one more *item*, which stands for writing
// its result. Cut i lies before item i·step, and the last lies at or past the end.
#pragma once

#include <cstdint>

#include "core/integer_math.hpp"
#include "sparse/entries.hpp"

namespace warpfuse::sparse_family {

/// The row that an item belongs to, and that row's entries. Past the last row it is empty.
struct Cut {
  std::int64_t row;
  std::int64_t begin;
  std::int64_t end;
};

constexpr std::int64_t cut_count(std::int64_t rows, std::int64_t entries, std::int64_t step) {
  return ceil_div(rows + entries, step) + 1;
}

/// A plan's step. A kernel takes a whole number of them, and a small job needs finer shares.
constexpr int planned_step(std::int64_t rows, std::int64_t entries) {
  return rows + entries <= std::int64_t{1} << 21 ? 64 : 256;
}

/// Within the arrays whatever `starts` holds.
WARPFUSE_SHARED Cut find_cut(const Indices& starts, std::int64_t rows, std::int64_t entries,
                             std::int64_t item) {
  const auto start = [&](std::int64_t row) { return clamped(starts[row], 0, entries); };
  std::int64_t row = 0;
  for (std::int64_t last = item < rows ? item : rows; row < last;) {
    const std::int64_t middle = row + (last - row + 1) / 2;
    if (start(middle) + middle <= item) {
      row = middle;
    } else {
      last = middle - 1;
    }
  }
  return {row, start(row), start(row < rows ? row + 1 : row)};
}

/// Where one share of the work ends and the next begins.
struct Boundary {
  std::int64_t row;
  std::int64_t entry;
  bool splits_row;
};

/// A row of at most `whole_rows` entries is not split: the share in which it starts finishes it.
WARPFUSE_SHARED Boundary boundary_at(const Cut& cut, std::int64_t item, std::int64_t whole_rows) {
  const std::int64_t entry = item - cut.row;
  if (entry <= cut.begin || cut.begin >= cut.end) return {cut.row, cut.begin, false};
  if (entry >= cut.end || cut.end - cut.begin <= whole_rows) return {cut.row + 1, cut.end, false};
  return {cut.row, entry, true};
}

}  // namespace warpfuse::sparse_family
