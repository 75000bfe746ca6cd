#include "sparse/arguments.hpp"

#include <limits>

namespace warpfuse::sparse_family {
namespace {

/// For rows and columns apart: their product may be anything.
constexpr int kLongestSideLog2 = 56;
constexpr std::int64_t kLongestSide = std::int64_t{1} << kLongestSideLog2;

void check_has_axis(const Checks& checks, Named argument) {
  if (argument.view->rank() == 0) {
    checks.fail(argument.name, " has shape (); expected at least one dimension");
  }
}

void check_indices(const Checks& checks, Named indices) {
  checks.input(indices, kIndexDTypes);
  check_has_axis(checks, indices);
}

void check_one_for_each_entry(const Checks& checks, const Pattern& pattern, Named argument) {
  if (size_from_end(*argument.view, 1) != entry_count(pattern)) {
    checks.fail(argument.name, " has shape ", argument.view->shape, "; expected ",
                entry_count(pattern), " elements along its last axis, as ",
                columns_name(pattern.format), " has");
  }
}

void check_no_batch(const Checks& checks, const Pattern& pattern, std::string_view reason) {
  for (const Named indices : {rows_of(pattern), columns_of(pattern)}) {
    if (indices.view->rank() > 1) {
      checks.fail(indices.name, " has shape ", indices.view->shape, "; expected one dimension",
                  reason);
    }
  }
}

/// Keeps arithmetic on a survey's numbers from overflowing. Whether they are true is not known.
void check_survey(const Checks& checks, const Survey& survey) {
  if (!survey.checked) return;
  constexpr std::int64_t kBound = 2 * kLongestSide;
  if (!in_range(survey.longest_row, kBound) || !in_range(survey.longest_column, kBound) ||
      survey.lowest_diagonal < -kBound || survey.highest_diagonal > kBound ||
      survey.lowest_diagonal > survey.highest_diagonal) {
    checks.fail("survey has rows of up to ", survey.longest_row, " entries, columns of up to ",
                survey.longest_column, " and diagonals from ", survey.lowest_diagonal, " to ",
                survey.highest_diagonal, "; expected what surveying a pattern gave");
  }
}

}  // namespace

void check_pattern(const Checks& checks, const Pattern& pattern) {
  if (!in_range(pattern.row_count, kLongestSide + 1) ||
      !in_range(pattern.column_count, kLongestSide + 1)) {
    checks.fail("shape is ", Shape{pattern.row_count, pattern.column_count},
                "; expected sizes from 0 to 2^", kLongestSideLog2);
  }
  check_indices(checks, rows_of(pattern));
  check_indices(checks, columns_of(pattern));
  if (pattern.format == Format::coo) {
    check_one_for_each_entry(checks, pattern, rows_of(pattern));
  } else if (size_from_end(pattern.rows, 1) != pattern.row_count + 1) {
    checks.fail("indptr has shape ", pattern.rows.shape, "; expected ", pattern.row_count + 1,
                " elements along its last axis, one more than the rows of shape ",
                Shape{pattern.row_count, pattern.column_count});
  }
  if (pattern.survey) {
    check_no_batch(checks, pattern, ", since a survey is of one pattern");
    check_survey(checks, *pattern.survey);
  }
}

void check_single_pattern(const Checks& checks, const Pattern& pattern) {
  check_no_batch(checks, pattern, "");
  check_pattern(checks, pattern);
}

void check_data(const Checks& checks, const Pattern& pattern, const View& data) {
  checks.input({"data", &data}, kInexactDTypes);
  check_has_axis(checks, {"data", &data});
  check_one_for_each_entry(checks, pattern, {"data", &data});
}

void check_index_width(const Checks& checks, std::string_view name, DType dtype,
                       std::int64_t largest) {
  if (dtype == DType::i32 && largest > std::numeric_limits<std::int32_t>::max()) {
    checks.fail(name, " would be int32, but may have to hold ", largest,
                "; expected int64 indices");
  }
}

void check_words(const Checks& checks, Named words, std::int64_t count, int alignment) {
  const View& view = *words.view;
  checks.input(words, {DType::i32});
  if (view.rank() != 1 || view.shape[0] != count) {
    checks.fail(words.name, " has shape ", view.shape, "; expected ", Shape{count},
                " for this pattern");
  }
  if (view.strides[0] != 1) {
    checks.fail(words.name, " has strides ", view.strides, "; expected a contiguous array");
  }
  if (reinterpret_cast<std::uintptr_t>(view.data) % alignment != 0) {
    checks.fail(words.name, " starts at ", view.data, "; expected it aligned to ", alignment,
                " bytes");
  }
}

}  // namespace warpfuse::sparse_family
