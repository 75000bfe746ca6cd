#include "softmax/cuda/walks.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "softmax/cuda/row_operand.hpp"

namespace warpfuse::cuda {
namespace {

using softmax_family::Backward;

/// bf16 [16, 4, 1024, 1024] with a bias takes an H100 98 µs in runs of this size, and 106 in one.
constexpr std::int64_t kRunElements = 1 << 19;
/// Walks are shortened so as to leave each multiprocessor this many blocks.
constexpr int kLeastBlocks = 8;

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

/// The blocks that run at once. Clusters leave some multiprocessors short.
std::int64_t wave_of_blocks(const RowPlan& plan, DeviceTraits device) {
  const int slots = device.multiprocessors * resident_blocks(Direction::backward, plan.batch);
  return std::max(plan.cluster ? slots * 7 / 8 : slots, 1);
}

/// The time that summing takes, as the bytes that memory could move meanwhile. On an H100 the plan
/// of least cost averages 1% slower than the best one, over 19 attention shapes.
double summing_cost(const Backward& problem, const RowPlan& plan, std::int64_t splits,
                    std::int64_t scratch_bytes, DeviceTraits device) {
  constexpr double kLatency = 6e6;  // of a step, and of the launch that adds up partial sums
  const std::int64_t teams = iteration_count(problem.kept) * splits;
  const std::int64_t blocks = ceil_div(teams, plan.teams.per_block()) * plan.pieces;
  const double block_bytes =
      3 * static_cast<double>(teams * problem.axis.size * itemsize(problem.y.dtype)) /
      static_cast<double>(blocks);
  const auto step_of = [&](std::int64_t count) {
    return count == 0 ? 0 : std::max(block_bytes * static_cast<double>(count), kLatency);
  };
  const std::int64_t wave = wave_of_blocks(plan, device);
  const std::int64_t full_waves = blocks / wave;
  const std::int64_t steps = ceil_div(iteration_count(problem.summed), splits);
  return static_cast<double>(steps) *
             (static_cast<double>(full_waves) * step_of(wave) + step_of(blocks % wave)) +
         (scratch_bytes == 0 ? 0 : kLatency + 2 * static_cast<double>(scratch_bytes));
}

/// Neighbouring teams take neighbouring rows, but come back to a row of `kept` while what its
/// splits share is still in the L2 cache.
Walks in_runs(const Loop& kept, const Loop& walked, std::int64_t splits, const RowPlan& plan) {
  if (plan.teams.shift == 0 && step_length(walked[0], 1) < step_length(kept[0], 1))
    return {kept, walked, splits};
  const std::int64_t count = iteration_count(kept);
  const std::int64_t row = plan.batch.size() * plan.teams.lanes() * plan.pieces;
  const std::int64_t runs =
      std::max<std::int64_t>(count / std::max<std::int64_t>(kRunElements / row, 64), 1);
  return {kept, walked, splits,
          runs == 1 ? count : round_up(ceil_div(count, runs), plan.teams.per_block())};
}

}  // namespace

Walks short_walks(const Loop& rows, const RowPlan& plan, std::initializer_list<int> held_slots,
                  DeviceTraits device) {
  const std::int64_t blocks = ceil_div(iteration_count(rows), plan.teams.per_block()) * plan.pieces;
  const std::int64_t wanted =
      std::min<std::int64_t>(blocks / (device.multiprocessors * kLeastBlocks), plan.steps);

  int best = -1;
  std::int64_t best_worth = 0;
  // Teams that lie side by side along columns need the innermost dimension for themselves.
  for (int d = rows.size() - 1; d >= (plan.teams.shift > 0 ? 1 : 0); --d) {
    int held = 1;
    for (const int slot : held_slots) held = 2 * held + (rows[d].strides[slot] == 0 ? 1 : 0);
    const std::int64_t steps =
        std::min(wanted, rows[d].size / alignment_period(rows[d], plan.batch.width));
    const std::int64_t worth = (steps - 1) * held;
    if (worth > best_worth) {
      best = d;
      best_worth = worth;
    }
  }
  if (best < 0) return {rows, folded({})};

  Loop kept = rows;
  const Dim walked = std::exchange(kept[best], Dim{1, {}});
  const std::int64_t splits =
      round_up(ceil_div(walked.size, wanted), alignment_period(walked, plan.batch.width));
  return in_runs(folded(kept), {walked}, splits, plan);
}

std::optional<SoftmaxPlan> summing_walks(const Backward& problem, const RowPlans& choices,
                                         DeviceTraits device) {
  const int width = choices[0].batch.width;
  if (!realigns_evenly(problem.summed, width)) return std::nullopt;
  const std::int64_t period = alignment_period(problem.summed[0], width);
  const std::int64_t kept = iteration_count(problem.kept);
  const std::int64_t summed = iteration_count(problem.summed);
  const bool direct = writes_sums_directly(problem, choices[0]);
  const PartialSumsLayout layout = partial_sums_layout(problem, width);
  const std::int64_t limit =
      softmax_family::partial_sums_limit(kept * summed * problem.axis.size, problem.y.dtype);

  const RowPlan* best = nullptr;
  std::int64_t best_splits = 0;
  double least_cost = 0;
  const auto consider = [&](const RowPlan& plan, std::int64_t periods) {
    const std::int64_t splits = std::min(std::max<std::int64_t>(periods, 1) * period, summed);
    const std::int64_t scratch = splits > 1 || !direct ? layout.bytes(splits) : 0;
    if (scratch > limit) return;
    const double cost = summing_cost(problem, plan, splits, scratch, device);
    if (best != nullptr && cost > least_cost) return;
    best = &plan;
    best_splits = splits;
    least_cost = cost;
  };
  for (const RowPlan& plan : choices) {
    const std::int64_t wave = wave_of_blocks(plan, device) * plan.teams.per_block() / plan.pieces;
    for (const int few : {1, 2, 3, 4}) {
      consider(plan, few);
      consider(plan, few * wave / (kept * period));
    }
  }
  if (best == nullptr) return std::nullopt;
  return SoftmaxPlan{*best, in_runs(problem.kept, problem.summed, best_splits, *best),
                     best_splits > 1 || !direct};
}

PartialSumsLayout partial_sums_layout(const Backward& problem, int width) {
  const auto next_aligned_like = [width](std::int64_t extent, const Dim& dim) {
    return extent + ((dim.strides[0] - extent) & (width - 1));
  };
  PartialSumsLayout layout{problem.kept, lead_of(frame_of(problem), width), 0,
                           itemsize(compute_dtype(problem.y.dtype))};
  std::int64_t extent = problem.axis.size;
  for (Dim& dim : layout.kept) {
    dim.strides[Backward::kGradBias] = next_aligned_like(extent, dim);
    extent += (dim.size - 1) * dim.strides[Backward::kGradBias];
  }
  layout.split_stride = next_aligned_like(extent, problem.summed[0]);
  return layout;
}

}  // namespace warpfuse::cuda
