#include "softmax/cuda/walks.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "softmax/cuda/row_operand.hpp"

#ifndef TUNED
#define TUNED(name, value) (value)
#endif
namespace warpfuse::cuda {
namespace {

using softmax_family::Backward;

/// After how many steps along `dim` the frame's alignment repeats.
std::int64_t alignment_period(const Dim& dim, int width) {
  return width / std::gcd(dim.strides[0], width);
}

/// Whether the frame's alignment changes in the same way at every step of the loop.
bool realigns_evenly(const Loop& loop, int width) {
  for (int d = 1; d < loop.size(); ++d) {
    const Dim& inner = loop[d - 1];
    if ((loop[d].strides[0] - inner.strides[0] * inner.size) % width != 0) return false;
  }
  return true;
}

bool writes_sums_directly(const Backward& problem, const RowPlan& plan) {
  return !plan.packed() ||
         (packs_bias(problem.grad_bias, problem.axis.strides[Backward::kGradBias]) &&
          aligned_like(frame_of(problem), problem.grad_bias, Backward::kGradBias,
                       row_dims(problem.kept)));
}

}  // namespace

Walks short_walks(const Loop& rows, const RowPlan& plan, std::initializer_list<int> held_slots,
                  DeviceTraits device) {
  const std::int64_t blocks = ceil_div(iteration_count(rows), plan.teams.per_block()) * plan.pieces;
  const std::int64_t wanted =
      std::min<std::int64_t>(blocks / (device.multiprocessors * TUNED(least_blocks, 8)), plan.steps);

  int best = -1;
  std::int64_t best_worth = 1;
  // Teams that lie side by side along columns need the innermost dimension for themselves.
  for (int d = rows.size() - 1; d >= (plan.teams.shift > 0 ? 1 : 0); --d) {
    const auto held = std::count_if(held_slots.begin(), held_slots.end(),
                                    [&](int slot) { return rows[d].strides[slot] == 0; });
    const std::int64_t steps =
        std::min(wanted, rows[d].size / alignment_period(rows[d], plan.batch.width));
    const std::int64_t worth = steps + (steps - 1) * held * held;
    if (worth > best_worth) best = d, best_worth = worth;
  }
  if (best < 0) return {rows, folded({})};

  Loop kept = rows;
  const Dim walked = std::exchange(kept[best], Dim{1, {}});
  return {folded(kept),
          {walked},
          round_up(ceil_div(walked.size, wanted), alignment_period(walked, plan.batch.width))};
}

std::optional<SoftmaxPlan> summing_walks(const Backward& problem, const RowPlan& plan,
                                         DeviceTraits device) {
  const int width = plan.batch.width;
  if (!realigns_evenly(problem.summed, width)) return std::nullopt;
  const std::int64_t period = alignment_period(problem.summed[0], width);
  const std::int64_t kept = iteration_count(problem.kept);
  const std::int64_t summed = iteration_count(problem.summed);
  const std::int64_t resident_teams = std::max<std::int64_t>(
      device.multiprocessors * resident_blocks(Direction::backward, plan.batch) * plan.teams.per_block() / plan.pieces, 1);
  const bool direct = writes_sums_directly(problem, plan);
  const std::int64_t limit =
      softmax_family::partial_sums_limit(kept * summed * problem.axis.size, problem.y.dtype);

  std::int64_t best = 0;
  std::int64_t least_cost = 0;
  for (const int waves : {0, 1, 2, 3, 4}) {
    const std::int64_t fitting = waves * resident_teams / kept / period * period;
    const std::int64_t splits = std::min(std::max(TUNED(splits, fitting), period), summed);
    const bool through_scratch = splits > 1 || !direct;
    if (through_scratch && partial_sums_layout(problem, width, splits).bytes > limit) continue;
    // In rows that a team works through. Writing its sums and adding them up costs about two.
    const std::int64_t cost = ceil_div(kept * splits, resident_teams) *
                              (ceil_div(summed, splits) + (through_scratch ? 2 : 0));
    if (best == 0 || cost < least_cost) best = splits, least_cost = cost;
  }
  if (best == 0) return std::nullopt;
  return SoftmaxPlan{plan, {problem.kept, problem.summed, best}, best > 1 || !direct};
}

PartialSumsLayout partial_sums_layout(const Backward& problem, int width, std::int64_t splits) {
  const auto next_aligned_like = [width](std::int64_t extent, const Dim& dim) {
    return extent + ((dim.strides[0] - extent) & (width - 1));
  };
  PartialSumsLayout layout{problem.kept, lead_of(frame_of(problem), width), 0, 0};
  std::int64_t extent = problem.axis.size;
  for (Dim& dim : layout.kept) {
    dim.strides[Backward::kGradBias] = next_aligned_like(extent, dim);
    extent += (dim.size - 1) * dim.strides[Backward::kGradBias];
  }
  layout.split_stride = next_aligned_like(extent, problem.summed[0]);
  extent += layout.first + (splits - 1) * layout.split_stride;
  layout.bytes = round_up(extent * itemsize(compute_dtype(problem.y.dtype)), kScratchAlignment);
  return layout;
}

}  // namespace warpfuse::cuda
