#include "sparse/faults.hpp"

#include <string>
#include <type_traits>

#include "core/host_copy.hpp"
#include "sparse/lowering.hpp"

namespace warpfuse::sparse_family {
namespace {

/// `matrix` is the subscripts along batch axes, each followed by a comma.
[[noreturn]] void refuse_start(const Checks& checks, const Pattern& pattern,
                               const std::string& matrix, std::int64_t position, std::int64_t value,
                               bool padded) {
  const std::string found = message("indptr[", matrix, position, "] is ", value, "; expected ");
  const std::string entries = message(entry_count(pattern), ", the number of entries");
  if (position == 0 && value != 0) checks.fail(found, 0);
  if (position == pattern.row_count && !padded) checks.fail(found, entries);
  if (value > entry_count(pattern)) checks.fail(found, "at most ", entries);
  checks.fail(found, "at least indptr[", matrix, position - 1, "], since indptr cannot decrease");
}

[[noreturn]] void refuse(const Findings& findings, const Pattern& pattern) {
  const Checks checks = constructor_checks(pattern.format);
  check_pattern(checks, pattern);
  const bool in_rows = findings.fault == Findings::kInRows;
  if (in_rows && pattern.format == Format::csr) {
    refuse_start(checks, pattern, "", findings.fault_position, findings.fault_value, false);
  }
  checks.fail<IndexError>(
      (in_rows ? rows_of(pattern) : columns_of(pattern)).name, "[", findings.fault_position,
      "] is ", findings.fault_value, ", out of range for shape ",
      Shape{pattern.row_count, pattern.column_count}, "; expected at least 0 and less than ",
      in_rows ? pattern.row_count : pattern.column_count);
}

/// Without a branch, so that it costs little beside the product that follows.
template <class Index>
bool are_right_starts(const Entries& entries) {
  using Bits = std::make_unsigned_t<Index>;
  const Index* starts = entries.rows.as<Index>();
  Bits signs = 0;
  for (std::int64_t i = 0; i < entries.row_count; ++i) {
    const auto next = static_cast<Bits>(starts[i + 1]);
    signs |= next | (next - static_cast<Bits>(starts[i]));
  }
  return static_cast<Index>(signs) >= 0 && starts[0] == 0 &&
         starts[entries.row_count] <= entries.count;
}

/// Checks the `indptr`s in host memory that `entries` leads to, along batch axes from `index` on.
void check_each(const Checks& checks, const Pattern& pattern, const Entries& entries,
                const Shape& index) {
  const View& rows = pattern.rows;
  if (const int axis = index.size(); axis < rows.rank() - 1) {
    Shape deeper = index;
    deeper.push_back(0);
    const std::int64_t distinct = rows.strides[axis] == 0 ? 1 : rows.shape[axis];
    for (std::int64_t& i = deeper.back(); i < distinct; ++i) {
      check_each(checks, pattern, entries.advanced(i * rows.strides[axis], 0), deeper);
    }
    return;
  }
  if (entries.rows.stride == 1 &&
      (entries.rows.width == 4 ? are_right_starts<std::int32_t>(entries)
                               : are_right_starts<std::int64_t>(entries))) {
    return;
  }
  for (std::int64_t i = 0; i <= entries.row_count; ++i) {
    if (!is_wrong_start(entries, i, /*padded=*/true)) continue;
    std::string matrix;
    for (const std::int64_t subscript : index) matrix += message(subscript, ", ");
    refuse_start(checks, pattern, matrix, i, entries.rows[i], true);
  }
}

}  // namespace

Survey survey_from(const Findings& findings, const Pattern& pattern) {
  if (findings.fault != Findings::kNone) refuse(findings, pattern);
  return {.checked = (findings.flags & Findings::kChecked) != 0,
          .rows_ascend = (findings.flags & Findings::kRowsAscend) != 0,
          .columns_ascend = (findings.flags & Findings::kColumnsAscend) != 0,
          .distinct = (findings.flags & Findings::kDistinct) != 0,
          .longest_row = findings.longest_row,
          .longest_column = findings.longest_column,
          .lowest_diagonal = findings.lowest_diagonal,
          .highest_diagonal = findings.highest_diagonal};
}

void check_starts(const Checks& checks, const Context& context, const Pattern& pattern) {
  const View& rows = pattern.rows;
  if (pattern.format != Format::csr || is_checked(pattern) || rows.size() == 0) return;
  Entries entries = entries_of(pattern);
  if (!context.device.is_cuda()) return check_each(checks, pattern, entries, {});
  if (!checks_device_values()) return;

  const auto copy = move_to_host(context, entries.rows.data, rows.shape, rows.strides.begin(),
                                 entries.rows.width);
  check_each(checks, pattern, entries, {});
}

}  // namespace warpfuse::sparse_family
