// The operator that writes a plan for the caller to keep.
#include "sparse/faults.hpp"
#include "sparse/lowering.hpp"
#include "sparse/plan.hpp"

namespace warpfuse::sparse {
namespace {

using namespace sparse_family;

constexpr Checks kChecks("sparse.plan");

PlanLayout checked_layout(const Pattern& pattern, bool transpose) {
  check_pattern(kChecks, pattern);
  if (!pattern.survey) kChecks.fail("the pattern has no survey; expected one");
  const PlanLayout layout = plan_layout(entries_of(pattern), *pattern.survey, transpose);
  kChecks.countable("the plan", {layout.words()});
  return layout;
}

Description results_of(const PlanLayout& layout) {
  return {{{"plan", DType::i32, {layout.words()}}}};
}

}  // namespace

Description describe::plan(const Pattern& pattern, bool transpose) {
  const PlanLayout layout = checked_layout(pattern, transpose);
  Description description = results_of(layout);
  description.scratch_bytes = Plan(entries_of(pattern), layout, nullptr).scratch_bytes();
  return description;
}

void plan(const Context& context, const Pattern& pattern, bool transpose, const View& storage) {
  const PlanLayout layout = checked_layout(pattern, transpose);
  check_words(kChecks, {"plan", &storage}, layout.words(), kPlanAlignment);
  kChecks.arrays(context, {rows_of(pattern), columns_of(pattern)}, results_of(layout), {&storage});
  check_starts(kChecks, context, pattern);
  const Entries entries = entries_of(pattern);
  const Plan stored(entries, layout, storage.data);
  stored.clear_gaps(context);
  stored.build(context);
}

}  // namespace warpfuse::sparse
