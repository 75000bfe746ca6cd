#include "core/dispatch.hpp"
#include "sparse/batch.hpp"
#include "sparse/faults.hpp"
#include "sparse/lowering.hpp"
#include "sparse/results.hpp"
#include "sparse/signs.hpp"

namespace warpfuse {
namespace {

using namespace sparse_family;
using Options = sparse::SddmmOptions;

constexpr Checks kChecks("sparse.sddmm");

std::int64_t depth_of(const View& factor) {
  return factor.rank() == 1 ? 1 : size_from_end(factor, 1);
}

void check_factor(const Pattern& pattern, Named factor, std::int64_t rows) {
  const View& view = *factor.view;
  if (view.rank() == 0 || size_from_end(view, std::min(view.rank(), 2)) != rows) {
    kChecks.fail(factor.name, " has shape ", view.shape, "; expected ", rows,
                 view.rank() == 1 ? " elements" : " rows", ", since the sparse matrix has shape ",
                 Shape{pattern.row_count, pattern.column_count});
  }
}

/// Every batch axis, summed or not. `kept` has the shape of the result's batch, or is null.
Shape whole_batch(const Pattern& pattern, const View& u, const View& v, const Batched& kept) {
  return batch_shape(
      kChecks,
      {{{"u", &u}, 2}, {{"v", &v}, 2}, batched_rows(pattern), batched_columns(pattern), kept});
}

void check_pattern_is_not_summed(const Pattern& pattern, const Batched& kept) {
  for (const Batched& indices : {batched_rows(pattern), batched_columns(pattern)}) {
    for (int following = 0; following < indices.batch_rank(); ++following) {
      if (indices.size(following) == 1 || kept.size(following) != 1) continue;
      kChecks.fail("batch is ", kept.view->shape, ", which sums over an axis of ", indices.name,
                   "'s shape ", indices.view->shape, "; expected sums over one pattern only");
    }
  }
}

Sampling sampling_of(const Pattern& pattern, const View& u, const View& v, const View& out,
                     const Options& options) {
  Sampling problem;
  problem.entries = entries_of(pattern);
  problem.u = dense_of(u);
  problem.v = dense_of(v);
  problem.out = values_of(out);
  problem.depth = depth_of(u);

  Operand* first = &problem.u;
  Operand* second = &problem.v;
  if (options.conjugate_u) *first = first->conjugated();
  if (options.conjugate_v) *second = second->conjugated();
  if (kind_of(u.dtype) == Kind::integer) std::swap(first, second);
  shed_signs(problem.out, *first, *second);

  const Batched kept{{"out", &out}, 1};
  const Loop whole = batch_loop(
      whole_batch(pattern, u, v, kept),
      {{{"u", &u}, 2}, {{"v", &v}, 2}, kept, batched_rows(pattern), batched_columns(pattern)});
  for (int following = 0; following < whole.size(); ++following) {
    (kept.size(following) == 1 ? problem.summed : problem.batch).push_back(whole[following]);
  }
  problem.batch = folded(problem.batch);
  problem.summed = folded(problem.summed);
  return problem;
}

}  // namespace

Description sparse_family::sddmm_results(const Pattern& pattern, const View& u, const View& v,
                                         const Options& options) {
  check_pattern(kChecks, pattern);
  const DType dtype = kChecks.arithmetic({{"u", &u}, {"v", &v}});
  if (kind_of(dtype) == Kind::integer) kChecks.input({"u", &u}, kInexactDTypes);
  check_factor(pattern, {"u", &u}, pattern.row_count);
  check_factor(pattern, {"v", &v}, pattern.column_count);
  if (depth_of(u) != depth_of(v)) {
    kChecks.fail("v has shape ", v.shape, "; expected ", depth_of(u),
                 " columns, since u has shape ", u.shape);
  }

  View requested;
  const Batched kept{{"batch", options.batch ? &requested : nullptr}, 0};
  if (options.batch) {
    kChecks.countable("batch", *options.batch);
    requested = View(nullptr, dtype, *options.batch);
    check_pattern_is_not_summed(pattern, kept);
  }
  const Shape whole = whole_batch(pattern, u, v, kept);
  check_work(kChecks, whole, entry_count(pattern), depth_of(u));
  return {
      {{"out", dtype, with_axes(kChecks, options.batch.value_or(whole), {entry_count(pattern)})}}};
}

Description sparse::describe::sddmm(const Pattern& pattern, const View& u, const View& v,
                                    const Options& options) {
  Description description = sddmm_results(pattern, u, v, options);
  const View out = unallocated(description.results[0]);
  description.scratch_bytes = scratch_bound(sampling_of(pattern, u, v, out, options));
  return description;
}

void sparse::sddmm(const Context& context, const Pattern& pattern, const View& u, const View& v,
                   const View& out, const Options& options) {
  kChecks.arrays(context, {{"u", &u}, {"v", &v}, rows_of(pattern), columns_of(pattern)},
                 sddmm_results(pattern, u, v, options), {&out});
  check_starts(kChecks, context, pattern);
  dispatch(context, sampling_of(pattern, u, v, out, options));
}

}  // namespace warpfuse
