// Checks the indices that a call holds in arrays, by the same steps that the kernels follow them.
#include <vector>

#include "core/host_copy.hpp"
#include "decode/arguments.hpp"
#include "decode/keys.hpp"
#include "decode/tokens.hpp"

namespace warpfuse::decode {
namespace {

void check_length(const Checks& checks, const Attention& problem, IndexNames names, int row) {
  const std::int64_t length = length_of(problem, row);
  if (length < 0 || length <= length_limit(problem)) return;
  checks.fail<IndexError>(
      names.lengths, " holds ", length, " for row ", row, "; expected at most ",
      length_limit(problem), ", since ", names.row, " has ", problem.capacity, " slots",
      problem.appends() ? message(" and the call appends ", problem.sizes.tokens) : "");
}

void check_table(const Checks& checks, const Attention& problem, std::string_view name, int row,
                 const Span& span) {
  const Placement& placement = problem.placement;
  if (placement.kind == Placement::Kind::own_row) return;
  const bool paged = placement.kind == Placement::Kind::pages;
  const int end = paged ? end_position(problem, span) : span.cached;
  if (end <= span.first) return;
  const std::int64_t start = table_row(placement, row);
  const int last = table_column(placement, end - 1);
  for (int column = table_column(placement, span.first); column <= last; ++column) {
    const std::int64_t entry =
        read_integer(placement.table, start + column * placement.table.strides[2]);
    if (row_named(placement, row, entry) >= 0) continue;
    const bool relative = placement.kind == Placement::Kind::relative_beams;
    checks.fail<IndexError>(name, " holds ", entry, " at row ", row, ", column ", column,
                            "; expected 0 to ",
                            (relative ? placement.beam_width : placement.cache_rows) - 1);
  }
}

void check_positions(const Checks& checks, const Attention& problem, int row, const Span& span) {
  const Rotation& rotation = problem.rotation;
  const int last = end_position(problem, span) - 1;
  if (rotation.channels == 0 || rotation.by_row || last < 0) return;
  for (const int slot : {std::max(span.first_query, 0), last}) {
    const std::int64_t position = position_of(rotation, row, slot);
    if (position >= 0 && position < rotation.positions) continue;
    checks.fail<IndexError>("row ", row, " needs rotary position ", position, " (slot ", slot,
                            " plus position_offset); expected 0 to ", rotation.positions - 1);
  }
}

void check_on_host(const Checks& checks, const Attention& problem, IndexNames names) {
  for (int row = 0; row < problem.sizes.batch; ++row) {
    check_length(checks, problem, names, row);
    const Span span = span_of(problem, row);
    if (span.skipped) continue;
    check_table(checks, problem, names.table, row, span);
    check_positions(checks, problem, row, span);
  }
}

}  // namespace

void check_indices(const Checks& checks, const Context& context, const Attention& problem,
                   IndexNames names) {
  if (problem.empty()) return;
  if (!context.device.is_cuda()) return check_on_host(checks, problem, names);
  if (!checks_device_values()) return;
  Attention on_host = problem;
  const int rows = problem.sizes.batch;
  const int width = problem.placement.beam_width;
  const auto copy = [&](auto& array, const Shape& shape) {
    return move_to_host(context, array.data, shape, array.strides, itemsize(array.dtype));
  };
  const auto lengths = copy(on_host.lengths, {rows});
  const auto offsets = copy(on_host.rotation.row_offsets, {rows});
  const auto table =
      copy(on_host.placement.table,
           {ceil_div(rows, width), width, problem.capacity / problem.placement.page_size});
  check_on_host(checks, on_host, names);
}

}  // namespace warpfuse::decode
