// A team of threads holds a row of grad and of y in registers, so both are read once.
//
// For a bias's gradient, a team walks through rows that share one row of the bias, and adds them
// up in registers as it writes grad_x.
#include "core/dispatch.hpp"
#include "softmax/cuda/repack.hpp"
#include "softmax/cuda/row_access.cuh"
#include "softmax/cuda/row_merge.cuh"
#include "softmax/cuda/staged.hpp"
#include "softmax/cuda/walk.cuh"
#include "softmax/cuda/walks.hpp"
#include "softmax/partial_sums.hpp"

namespace warpfuse::cuda {
namespace {

using softmax_family::Backward;
using softmax_family::PartialSums;
using enum Backward::Slot;

template <class Access>
struct BackwardParams {
  using T = typename Access::T;

  RowOperand grad_x;
  RowOperand grad;
  RowOperand y;
  MaskOperand mask;
  /// The bias's gradient, or the first split's share of it.
  RowOperand sums;
  std::int64_t split_stride;
  /// From one step of a walk to the next.
  bool mask_varies;
  T scale;
  Pieces<Total<T>> pieces{};
  Course<Access::kRank> course;
};

template <class Access>
__launch_bounds__(kBlock, resident_blocks(Direction::backward, Access::kBatch))
__global__ void differentiate(const __grid_constant__ BackwardParams<Access> p) {
  using T = typename Access::T;
  constexpr int kSize = Access::kSize;
  RowMerger merge(Access::teams(p.course.teams), p.pieces);
  Walk<Access> walk(p.course, p.pieces.block_index());
  const auto prefetch = [&](const Offsets& at) {
    Access::prefetch(p.grad, at[kGrad], walk.place);
    Access::prefetch(p.y, at[kY], walk.place);
  };
  if (starts_early()) prefetch(walk.at);
  await_predecessor();

  Bits<kSize> kept = 0;
  T sums[kSize] = {};
#pragma unroll 1
  do {
    typename Access::Values grad(p.grad, walk.at[kGrad], walk.place);
    typename Access::Values y(p.y, walk.at[kY], walk.place);
    if (walk.foresees_next()) prefetch(advanced(walk.at, p.course.stride));
    if (walk.is_first() || p.mask_varies || walk.place.last == 0)
      kept = Access::kept(p.mask, walk.at[kMask], walk.place);

    T totals[2] = {};
    unrolled<kSize>([&](int i) {
      if (has_bit(kept, i)) totals[i % 2] = fma(y[i], grad[i], totals[i % 2]);
    });
    const T expected = merge(Total<T>{totals[0] + totals[1]}, walk).sum;
    if (p.pieces.pass == Pass::summarise) continue;

    grad.stay_packed();
    y.stay_packed();
    Access::write(p.grad_x, walk.at[kGradX], walk.place, [&](int i) {
      const T unscaled = has_bit(kept, i) ? y[i] * (grad[i] - expected) : 0;
      sums[i] += unscaled;
      return unscaled * p.scale;
    });
  } while (walk.advance());

  if (Access::kLong || p.sums.data == nullptr || p.pieces.pass == Pass::summarise) return;
  walk.return_to_start();
  Access::write_either(p.sums, walk.at[kGradBias] + walk.post().split * p.split_stride, walk.place,
                       [&](int i) { return sums[i]; });
}

void launch_backward(const Context& context, const Backward& problem, const SoftmaxPlan& plan,
                     std::int64_t split_stride) {
  const RowDims dims = row_dims(problem.kept, problem.summed);
  const auto rows_of = [&](const Operand& operand, int slot) {
    return row_operand(frame_of(problem), operand, slot, problem.axis, dims);
  };

  visit_access<Direction::backward>(
      problem.y.dtype, plan.rows.batch, [&]<class Access>(Tag<Access>) {
        using T = typename Access::T;
        const Course<Access::kRank> course(plan, frame_of(problem), problem.axis);
        const BackwardParams<Access> params{.grad_x = rows_of(problem.grad_x, kGradX),
                                            .grad = rows_of(problem.grad, kGrad),
                                            .y = rows_of(problem.y, kY),
                                            .mask = MaskOperand(rows_of(problem.mask, kMask)),
                                            .sums = rows_of(problem.grad_bias, kGradBias),
                                            .split_stride = split_stride,
                                            .mask_varies = course.varies(kMask),
                                            .scale = static_cast<T>(problem.scale),
                                            .course = course};
        launch_passes<Total<T>>(context, differentiate<Access>, params, plan);
      });
}

void sum_through_scratch(const Context& context, const Backward& problem, SoftmaxPlan plan) {
  const PartialSumsLayout layout = partial_sums_layout(problem, plan.rows.batch.width);
  const Scratch scratch(context, layout.bytes(plan.walks.splits));
  Backward in_parts = problem;
  in_parts.grad_bias = Operand{scratch.as(), compute_dtype(problem.y.dtype)}.advanced(layout.first);
  in_parts.axis.strides[kGradBias] = 1;
  in_parts.kept = plan.walks.kept = layout.kept;
  launch_backward(context, in_parts, plan, layout.split_stride);

  Loop loop{{problem.axis.size, {problem.axis.strides[kGradBias], 1}}};
  for (int d = 0; d < problem.kept.size(); ++d) {
    loop.push_back({problem.kept[d].size,
                    {problem.kept[d].strides[kGradBias], layout.kept[d].strides[kGradBias]}});
  }
  add_up(context, PartialSums{problem.grad_bias, in_parts.grad_bias, loop, plan.walks.splits,
                              layout.split_stride});
}

}  // namespace

template <>
void solve(const Context& context, const Backward& given) {
  const DeviceTraits device = traits_of(context.device);
  if (stages_rows(given, device)) return solve_staged(context, given);
  Backward problem = given;
  if (problem.grad_x.data == nullptr) {
    for (Loop* loop : {&problem.kept, &problem.summed}) {
      for (Dim& dim : *loop) dim.strides[kGradX] = dim.strides[kGrad];
    }
  }
  Repacked mask;
  if (packs_rows(problem) &&
      !packs_mask(problem.mask, problem.axis.strides[kMask], problem.y.dtype)) {
    mask.replace(context, Repacked::Role::mask, problem.mask, kMask, problem.axis,
                 {&problem.kept, &problem.summed});
  }
  const SoftmaxPlan plan = plan_backward(problem, device);
  if (plan.through_scratch) return sum_through_scratch(context, problem, plan);
  launch_backward(context, problem, plan, 0);
}

}  // namespace warpfuse::cuda
