#include "core/dispatch.hpp"
#include "core/scratch.hpp"
#include "cuda/clear.cuh"
#include "vector/cuda/scan.cuh"
#include "vector/cuda/scan_short_rows.cuh"
#include "vector/problems.hpp"

namespace warpfuse::cuda {

template <>
void solve(const Context& context, const Scan& problem);

namespace {

using vector::Reduction;

/// Fills `carries` with the total of every piece but each row's last.
void total_pieces(const Context& context, const Scan& problem, const ScanPlan& plan,
                  void* carries) {
  const Operand totals{carries, wide_dtype(problem.compute)};
  const std::int64_t stride = problem.axis.strides[Scan::kX];
  Reduction sums{
      .kind = Reduction::Kind::sum, .compute = problem.compute, .x = problem.x, .value = totals};
  for (const Dim& dim : problem.rows) sums.kept.push_back({dim.size, {dim.strides[Scan::kX]}});
  sums.kept.push_back({plan.pieces - 1, {stride * plan.piece_length}});
  assign_dense_strides(sums.kept, Reduction::kValue);
  sums.reduced.push_back({plan.piece_length, {stride}});
  sums.fold();
  solve(context, sums);
}

void prepare_carries(const Context& context, const Scan& problem, const ScanPlan& plan,
                     void* carries) {
  if (plan.route == ScanPlan::Route::look_back)
    return clear(Launcher(context), carries, plan.scratch_bytes);
  total_pieces(context, problem, plan, carries);
  if (plan.route == ScanPlan::Route::walk) {
    const Operand totals{carries, wide_dtype(problem.compute)};
    const std::int64_t rows = iteration_count(problem.rows);
    solve(context,
          Scan{totals.dtype, totals, totals, {{rows, {1, 1}}}, {plan.pieces - 1, {rows, rows}}});
  }
}

}  // namespace

template <>
void solve(const Context& context, const Scan& problem) {
  const Launcher launch(context);
  const ScanPlan plan = plan_scan(problem, launch.traits());
  const Scratch carries(context, plan.scratch_bytes);
  if (plan.scratch_bytes > 0) prepare_carries(context, problem, plan, carries.as());

  visit_summed(problem.compute, [&]<class T>(Tag<T>) {
    if (plan.route == ScanPlan::Route::short_rows) return launch_short_scan<T>(launch, problem);
    const auto scan_with = [&]<class In, class Out>(Tag<In>, Tag<Out>) {
      if (plan.route == ScanPlan::Route::dense_rows)
        return launch_dense_scan<T, In, Out>(launch, problem);
      launch_scan<T, In, Out>(launch, problem, plan, carries.as());
    };
    if (!plan.packed) return scan_with(Tag<Strided>{}, Tag<Strided>{});
    visit_stored(problem.x.dtype, [&]<class Stored>(Tag<Stored>) {
      if constexpr (has_packed_kernel(kDTypeOf<Stored>, kDTypeOf<T>, /*sums=*/true)) {
        using Result = std::conditional_t<kIs16Bit<Stored>, Stored, T>;
        constexpr int kWidth = kPackWidth<Result>;
        scan_with(Tag<Packed<Stored, kWidth>>{}, Tag<Packed<Result, kWidth>>{});
      }
    });
  });
}

}  // namespace warpfuse::cuda
