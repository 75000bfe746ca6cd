// What the Sparse operators ask of a back end.
//
// A back end stays inside every array, and ends, whatever the indices and the plan hold.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/loop.hpp"
#include "core/operand.hpp"
#include "sparse/cuts.hpp"
#include "sparse/entries.hpp"
#include "sparse/findings.hpp"
#include "sparse/roster.hpp"

namespace warpfuse::sparse_family {

/// The operands of a batch's Loop. Unused ones have stride 0.
enum Slot : std::uint8_t { kValues, kIn, kOut, kRows, kColumns };

/// One number for each entry.
struct Values : Operand {
  std::int64_t stride = 1;
};

struct Dense : Operand {
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
};

struct Inspection {
  Entries entries;
  bool padded = false;  ///< see `is_wrong_start`
  Findings* out = nullptr;

  [[nodiscard]] static bool empty() { return false; }
};

/// Sorts entries by row, stably; or by column if `transposed`, which then swaps the two words.
/// Padding goes past the last row, with column 0.
struct Ordering {
  Entries entries;
  bool transposed = false;
  /// The entries are in range and in order as they are, and only `starts` is wanted.
  bool sorted = false;
  Indices starts;
  Indices columns;  ///< may be absent
  Indices order;

  [[nodiscard]] static bool empty() { return false; }
  [[nodiscard]] std::int64_t row_count() const {
    return transposed ? entries.column_count : entries.row_count;
  }
};

/// Writes each entry's row, or 0 past the last.
struct Expansion {
  Entries entries;
  Indices out;

  [[nodiscard]] bool empty() const { return entries.count == 0; }
};

/// Copies indices to a dense array of fewer bytes each.
struct Narrowing {
  Indices from;
  Indices to;
  std::int64_t count = 0;

  [[nodiscard]] bool empty() const { return count == 0; }
};

/// Writes all `cut_count` cuts.
struct Cutting {
  Indices starts;
  std::int64_t row_count = 0;
  std::int64_t entry_count = 0;
  int step = 0;
  Cut* out = nullptr;

  [[nodiscard]] static bool empty() { return false; }
};

/// Writes a roster and its rows. Both counts fit a ListedRow.
struct Listing {
  Indices starts;
  std::int64_t row_count = 0;
  std::int64_t entry_count = 0;
  Roster* out = nullptr;

  [[nodiscard]] static bool empty() { return false; }
};

/// The arrays of out = A·x. out's dtype is what the other two promote to, and every conjugate is in
/// their flags.
struct Factors {
  Values values;
  Dense x;
  Dense out;
  std::int64_t width = 1;  ///< the columns of x and of out
  Loop batch;              ///< folded
};

/// A product whose entries can be walked row by row, so that each sum has a fixed order. That order
/// must not depend on whether `cuts` is given. The whole batch shares the pattern.
struct RowProduct : Factors {
  /// In CSR form, from the plan or the caller. `columns` may have 16 bits, within `window`.
  Entries rows;
  Window window;
  /// If given, entry e's value is number order[e].
  Indices order;
  /// And so is its column.
  bool columns_follow_order = false;
  /// At `planned_step`. If null, the back end finds those that it needs.
  const Cut* cuts = nullptr;
  const Roster* roster = nullptr;
  std::int64_t longest_row = 0;  ///< an upper bound
  /// The caller's pattern, in the values' order, and whether `rows` is its transpose.
  Entries source;
  bool transposed = false;

  [[nodiscard]] bool empty() const { return rows.row_count * width * iteration_count(batch) == 0; }
};

/// A product in the entries' own order, for which a GPU uses atomics.
struct ScatterProduct : Factors {
  Entries entries;
  bool transposed = false;

  [[nodiscard]] std::int64_t out_rows() const {
    return transposed ? entries.column_count : entries.row_count;
  }
  [[nodiscard]] std::int64_t x_rows() const {
    return transposed ? entries.row_count : entries.column_count;
  }
  [[nodiscard]] bool empty() const { return out_rows() * width * iteration_count(batch) == 0; }
};

/// out[e] = Σ u[row(e), k]·v[column(e), k], over k and over `summed`; 0 for padding. In the loops,
/// u is kValues and v is kIn. out's dtype is what theirs promote to.
struct Sampling {
  Entries entries;
  Dense u;
  Dense v;
  Values out;
  std::int64_t depth = 1;
  Loop batch;
  Loop summed;  ///< folded, and may be of size 0. Only u and v move along it.

  [[nodiscard]] bool empty() const { return entries.count * iteration_count(batch) == 0; }
};

/// A dense matrix and values of the same dtype. In `batch` they are kOut and kValues, and `count`
/// is kIn.
struct DensePair {
  Entries entries;
  Values values;
  Dense dense;
  Indices count;  ///< one number for each matrix
  Loop batch;
};

/// Writes all of `dense`, which may have any strides. Duplicates add in the type that kernels
/// compute in. If `count` is given, entries from there on are padding.
struct Densifying : DensePair {
  enum class Duplicates : std::uint8_t { none, add_in_order, add_in_any_order };

  Duplicates duplicates = Duplicates::add_in_order;

  [[nodiscard]] bool empty() const {
    return entries.row_count * entries.column_count * iteration_count(batch) == 0;
  }
};

/// Writes `values`, with 0 for padding. `count` is as for Densifying.
struct Picking : DensePair {
  [[nodiscard]] bool empty() const { return entries.count * iteration_count(batch) == 0; }
};

/// Writes all but `dense`, as `sparse::from_dense` says. `entries.count` is the room, and row
/// starts do not pass it.
struct Sparsifying : DensePair {
  [[nodiscard]] bool empty() const { return iteration_count(batch) == 0; }
};

}  // namespace warpfuse::sparse_family

// What `solve` takes from a Workspace, for any card and any thread count. It reads no data, and
// null data counts as aligned. Absent arrays are told by `given()`, so describing a call gives the
// others any aligned address.
namespace warpfuse::cpu {
template <class Problem>
std::size_t scratch_needed(const Problem& problem);
}

namespace warpfuse::cuda {
template <class Problem>
std::size_t scratch_needed(const Problem& problem);
}
