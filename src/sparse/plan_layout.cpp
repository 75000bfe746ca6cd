#include "sparse/plan_layout.hpp"

#include <optional>

#include "core/integer_math.hpp"
#include "sparse/cuts.hpp"
#include "sparse/roster.hpp"

namespace warpfuse::sparse_family {
namespace {

/// Up to this many items, finding cuts at each call would cost a product too much of its time.
constexpr std::int64_t kItemsThatKeepCuts = std::int64_t{1} << 16;

std::int64_t padded_bytes(const Section& section) {
  return round_up(section.bytes(), kPlanAlignment);
}

bool needs_sorting(Format format, const sparse::Survey& survey, bool transpose) {
  // Transposed, a CSR pattern's columns are its entries' rows, which only sorting writes out.
  if (format == Format::csr) return transpose;
  return !survey.checked || !(transpose ? survey.columns_ascend : survey.rows_ascend);
}

std::optional<Window> window_for(const PlanLayout& layout, const sparse::Survey& survey) {
  if (!survey.checked) return std::nullopt;
  if (layout.column_count <= Window::kColumns) return Window{};
  if (survey.highest_diagonal - survey.lowest_diagonal + Window::kRowsServed >= Window::kColumns) {
    return std::nullopt;
  }
  return Window{true, layout.transposed ? -survey.highest_diagonal : survey.lowest_diagonal};
}

/// For columns that no window holds.
int whole_column_width(const PlanLayout& layout, const Entries& entries, bool checked) {
  const int needed = index_width(layout.column_count);
  if (layout.order.kept()) return needed;
  const int given = (layout.transposed ? entries.rows : entries.columns).width;
  return checked && needed < given ? needed : 0;
}

/// Drops the sections that a product can do without, if that brings the plan within its budget.
void trim(PlanLayout& layout, const Entries& entries) {
  const std::int64_t columns = padded_bytes(layout.columns);
  const std::int64_t cuts = padded_bytes(layout.cuts);
  const std::int64_t excess = padded_bytes(layout.starts) + padded_bytes(layout.order) + columns +
                              cuts - plan_budget(entries, layout.transposed);
  const std::int64_t spare_columns = entries.format == Format::coo ? columns : 0;
  const std::int64_t spare_cuts = layout.row_count + entries.count > kItemsThatKeepCuts ? cuts : 0;
  if (excess <= 0 || excess > spare_columns + spare_cuts) return;
  if (excess > spare_columns) layout.cuts = {};
  if (excess <= spare_columns || excess > spare_cuts) {
    layout.columns = {};
    layout.window = {};
  }
}

bool profits_from_roster(const PlanLayout& layout, const Entries& entries,
                         const sparse::Survey& survey) {
  const std::int64_t longest = layout.transposed ? survey.longest_column : survey.longest_row;
  return survey.checked && longest <= kLongestListedRow &&
         layout.row_count + entries.count <= kMostListedItems &&
         !has_even_rows(layout.row_count, entries.count, longest);
}

}  // namespace

std::int64_t plan_budget(const Entries& entries, bool transpose) {
  const std::int64_t rows = entries.format == Format::csr ? entries.row_count + 1 : entries.count;
  return (rows * entries.rows.width + entries.count * entries.columns.width) * (transpose ? 2 : 1);
}

PlanLayout plan_layout(const Entries& entries, const sparse::Survey& survey, bool transpose) {
  PlanLayout layout;
  layout.transposed = transpose;
  layout.row_count = transpose ? entries.column_count : entries.row_count;
  layout.column_count = transpose ? entries.row_count : entries.column_count;

  const std::int64_t count = entries.count;
  if (entries.format == Format::coo || transpose) {
    layout.starts = {layout.row_count + 1, index_width(count)};
  }
  if (needs_sorting(entries.format, survey, transpose)) {
    layout.order = {count, index_width(count)};
  }
  const std::optional<Window> window = window_for(layout, survey);
  layout.window = window.value_or(Window{});
  layout.columns = {count, window ? 2 : whole_column_width(layout, entries, survey.checked)};
  layout.cuts = {cut_count(layout.row_count, count, planned_step(layout.row_count, count)),
                 sizeof(Cut)};
  trim(layout, entries);

  for (Section* section : {&layout.starts, &layout.order, &layout.columns, &layout.cuts}) {
    section->offset = layout.bytes;
    layout.bytes += padded_bytes(*section);
  }
  constexpr int kListed = sizeof(ListedRow);
  const Section roster{layout.row_count + std::int64_t{sizeof(Roster) / kListed}, kListed,
                       layout.bytes};
  if (profits_from_roster(layout, entries, survey) &&
      layout.bytes + padded_bytes(roster) <= plan_budget(entries, transpose)) {
    layout.roster = roster;
    layout.bytes += padded_bytes(roster);
  }
  return layout;
}

}  // namespace warpfuse::sparse_family
