// Checks the arguments that the Sparse operators share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "core/batch.hpp"
#include "core/checks.hpp"
#include "sparse/entries.hpp"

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

}  // namespace warpfuse::sparse_family
