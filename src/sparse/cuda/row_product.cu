// The launches of a product by rows.
#include "core/dispatch.hpp"
#include "sparse/cuda/kernels.hpp"

namespace warpfuse::sparse_family {
namespace {

void run_pass(const Context& context, const RowPass& pass) {
  (pass.plan.product.width == 1 ? multiply_vector : multiply_matrix)(context, pass);
  if (pass.plan.joins) join_pieces(context, pass);
}

/// Gathering scattered values from memory would move a sector for each. So their terms are made a
/// cacheful at a time, and each such part is added up as the x of a matrix of ones.
void run_through_terms(const Context& context, const RowPass& pass) {
  const RowProduct& product = pass.plan.product;
  const Scratch terms(context, pass.plan.term_bytes());
  RowSchedule gathering = pass.plan;
  RowProduct& ones = gathering.product;
  ones.rows.columns = std::exchange(ones.order, {});
  ones.columns_follow_order = false;
  ones.values = {};
  ones.x = {{terms.as(), product.out.dtype}, 1, 0};
  for (std::int64_t first = 0; first < product.source.count; first += gathering.terms_at_once) {
    ones.rows.column_count = std::min(gathering.terms_at_once, product.source.count - first);
    make_terms(context, product, first, ones.rows.column_count, terms.as());
    run_pass(context, {gathering, pass.cuts, pass.cuts_per_share, pass.pieces, 0, 1, first});
  }
}

}  // namespace
}  // namespace warpfuse::sparse_family

namespace warpfuse::cuda {

using namespace sparse_family;

template <>
void solve(const Context& context, const Cutting& problem);

namespace {

void multiply(const Context& context, const RowSchedule& plan) {
  const RowProduct& product = plan.product;
  const Entries& rows = product.rows;
  if (plan.teams)
    return (product.width == 1 ? multiply_vector_by_teams : multiply_matrix_by_teams)(context,
                                                                                      plan);
  const Scratch cuts(context, plan.cut_bytes());
  const Scratch pieces(context, plan.piece_bytes());
  RowPass pass{
      plan, product.cuts, plan.step / planned_step(rows.row_count, rows.count), pieces.as(), 0, 1};
  if (product.cuts == nullptr) {
    solve(context, Cutting{rows.rows, rows.row_count, rows.count, plan.step, cuts.as<Cut>()});
    pass.cuts = cuts.as<Cut>();
    pass.cuts_per_share = 1;
  }
  if (plan.terms_at_once > 0) return run_through_terms(context, pass);
  for (; pass.first_panel < plan.panels; pass.first_panel += plan.panels_at_once) {
    pass.panels = std::min(plan.panels_at_once, plan.panels - pass.first_panel);
    run_pass(context, pass);
  }
}

}  // namespace

template <>
void solve(const Context& context, const RowProduct& problem) {
  RowSchedule plan = schedule(problem);
  const StagedCopy values(context, plan.values, plan.product.values);
  const StagedCopy x(context, plan.x, plan.product.x);
  if (plan.out.bytes == 0) return multiply(context, plan);
  const Scratch result(context, plan.out.bytes);
  plan.out.copy.from.data = plan.product.out.data = result.as();
  multiply(context, plan);
  run(context, plan.out.copy);
}

}  // namespace warpfuse::cuda
