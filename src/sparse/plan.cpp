#include "sparse/plan.hpp"

#include "core/dispatch.hpp"
#include "sparse/lowering.hpp"

namespace warpfuse::sparse_family {
namespace {

/// Zeroes one aligned unit of a plan: it is the dense form of a matrix with no entries.
Densifying clearing(void* unit) {
  constexpr std::int64_t kFloats = kPlanAlignment / sizeof(float);
  const Indices none{present(nullptr)};
  Densifying problem;
  problem.entries = {Format::coo, none, none, 1, kFloats, 0};
  problem.dense = {{unit}, kFloats, 1};
  problem.batch = {{1, {}}};
  problem.duplicates = Densifying::Duplicates::none;
  return problem;
}

}  // namespace

void* Plan::at(std::int64_t offset) const {
  return memory_ == nullptr ? present(nullptr) : memory_ + offset;
}

Indices Plan::indices(const Section& section, const Indices& otherwise) const {
  return section.kept() ? Indices{at(section.offset), 1, section.width} : otherwise;
}

const Indices& Plan::callers_columns() const {
  return layout_.transposed ? entries_.rows : entries_.columns;
}

template <class Visit>
void Plan::for_each_step(Visit visit) const {
  const bool sorted = !layout_.order.kept();
  const Indices starts = indices(layout_.starts, entries_.rows);
  const Indices columns = indices(layout_.columns);
  if (layout_.starts.kept()) {
    visit(Ordering{entries_, layout_.transposed, sorted, starts, sorted ? Indices{} : columns,
                   indices(layout_.order)});
  }
  if (sorted && columns.given()) visit(Narrowing{callers_columns(), columns, entries_.count});
  if (layout_.cuts.kept()) {
    visit(Cutting{starts, layout_.row_count, entries_.count,
                  planned_step(layout_.row_count, entries_.count),
                  static_cast<Cut*>(at(layout_.cuts.offset))});
  }
  if (layout_.roster.kept()) {
    visit(Listing{starts, layout_.row_count, entries_.count,
                  static_cast<Roster*>(at(layout_.roster.offset))});
  }
}

template <class Visit>
void Plan::for_each_gap(Visit visit) const {
  for (const Section& section :
       {layout_.starts, layout_.order, layout_.columns, layout_.cuts, layout_.roster}) {
    const std::int64_t overhang = section.bytes() % kPlanAlignment;
    if (overhang != 0) visit(clearing(at(section.offset + section.bytes() - overhang)));
  }
}

void Plan::build(const Context& context) const {
  for_each_step([&](const auto& step) { dispatch(context, step); });
}

void Plan::clear_gaps(const Context& context) const {
  for_each_gap([&](const Densifying& step) { dispatch(context, step); });
}

std::size_t Plan::scratch_bytes() const {
  std::size_t most = 0;
  const auto note = [&](const auto& step) { most = std::max(most, scratch_bound(step)); };
  for_each_gap(note);
  for_each_step(note);
  return most;
}

void Plan::lend_to(RowProduct& product) const {
  product.rows = {Format::csr,
                  indices(layout_.starts, entries_.rows),
                  indices(layout_.columns, callers_columns()),
                  layout_.row_count,
                  layout_.column_count,
                  entries_.count};
  product.window = layout_.window;
  product.order = indices(layout_.order);
  product.columns_follow_order = layout_.order.kept() && !layout_.columns.kept();
  product.cuts = layout_.cuts.kept() ? static_cast<const Cut*>(at(layout_.cuts.offset)) : nullptr;
  product.roster =
      layout_.roster.kept() ? static_cast<const Roster*>(at(layout_.roster.offset)) : nullptr;
}

}  // namespace warpfuse::sparse_family
