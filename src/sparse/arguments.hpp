// Checks the arguments that the Sparse operators share, and turns them into what kernels see.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "core/batch.hpp"
#include "core/checks.hpp"
#include "sparse/problems.hpp"

namespace warpfuse::sparse_family {

using sparse::Pattern;
using sparse::Survey;

// Errors call the index arrays as users do.
constexpr std::string_view rows_name(Format format) {
  return format == Format::csr ? "indptr" : "row";
}
constexpr std::string_view columns_name(Format format) {
  return format == Format::csr ? "indices" : "col";
}
inline Named rows_of(const Pattern& pattern) { return {rows_name(pattern.format), &pattern.rows}; }
inline Named columns_of(const Pattern& pattern) {
  return {columns_name(pattern.format), &pattern.columns};
}

/// Axes are counted from the end, from 1.
inline std::int64_t stride_from_end(const View& view, int axis) {
  return view.strides[view.rank() - axis];
}

inline std::int64_t entry_count(const Pattern& pattern) {
  return size_from_end(pattern.columns, 1);
}

inline bool is_checked(const Pattern& pattern) { return pattern.survey && pattern.survey->checked; }

/// Shapes, dtypes and the survey. No index is read.
void check_pattern(const Checks& checks, const Pattern& pattern);
/// The same, for an operator that takes no batch of patterns.
void check_single_pattern(const Checks& checks, const Pattern& pattern);

/// `data` has one value for each of the pattern's entries.
void check_data(const Checks& checks, const Pattern& pattern, const View& data);
/// A result of `dtype` can hold indices up to `largest`.
void check_index_width(const Checks& checks, std::string_view name, DType dtype,
                       std::int64_t largest);
/// A one-dimensional array of words that kernels read as wider ones.
void check_words(const Checks& checks, Named words, std::int64_t count, int alignment);

/// An aligned stand-in for null, which would mark an array as absent. Nothing is read through it.
void* present(void* data);

/// Along the last axis, if there is one.
Indices indices_of(const View& view);
Entries entries_of(const Pattern& pattern);
Values values_of(const View& view);
/// The last two axes. A vector counts as one column.
Dense dense_of(const View& view);

/// What `dispatch` takes from a Workspace on any device.
template <class Problem>
std::size_t scratch_bound(const Problem& problem) {
  if (problem.empty()) return 0;
  return std::max(cpu::scratch_needed(problem), cuda::scratch_needed(problem));
}

}  // namespace warpfuse::sparse_family
