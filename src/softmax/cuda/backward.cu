// A team of threads holds a row of grad and of y in registers, so both are read once.
//
// For a bias's gradient, a team walks through rows that share one row of the bias, and adds them
// up in registers as it writes grad_x.
#include "core/dispatch.hpp"
#include "softmax/cuda/repack.hpp"
#include "softmax/cuda/row_access.cuh"
#include "softmax/cuda/walk.cuh"
#include "softmax/cuda/walks.hpp"
#include "softmax/partial_sums.hpp"

#ifndef BWD_SUMS
#define BWD_SUMS 2
#endif
#ifndef BWD_MANY
#define BWD_MANY 2
#endif
#ifndef BWD_FEW
#define BWD_FEW 3
#endif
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
  T scale;
  Pieces<Total<T>> pieces{};
  Course<Access::kRank> course;
};

/// Writes the thread's part of one row of grad_x, and hands `use(i, d)` the same before scaling.
template <class Access, class Merger, class Use>
__device__ __forceinline__ void differentiate_row(const BackwardParams<Access>& p, const RowPart& part,
                                                  Merger& merge, const Use& use) {
  using T = typename Access::T;
  typename Access::Values grad(p.grad, part.at[kGrad], part.place);
  typename Access::Values y(p.y, part.at[kY], part.place);
  const auto kept = Access::kept(p.mask, part.at[kMask], part.place);

  Total<T> own{0};
  for_each_held<Access>(p.course.tiling.packs, [&](int i) {
    own.sum = has_bit(kept, i) ? fma(y[i], grad[i], own.sum) : own.sum;
  });
  const T expected = merge(own, part.row, part.piece).sum;
  if (p.pieces.pass == Pass::summarise) return;

  grad.stay_packed();
  y.stay_packed();
  Access::write(p.grad_x, part.at[kGradX], part.place, [&](int i) {
    const T unscaled = has_bit(kept, i) ? y[i] * (grad[i] - expected) : 0;
    use(i, unscaled);
    return unscaled * p.scale;
  });
}

template <class Access, bool kSums, int kResidentBlocks>
__launch_bounds__(kBlock, kResidentBlocks)
__global__ void differentiate(const __grid_constant__ BackwardParams<Access> p) {
  using T = typename Access::T;
  RowMerger merge(Access::teams(p.course.tiling.teams), p.pieces);
  const Walk<Access> walk(p.course, p.pieces.block_index());
  if (starts_early()) {
    const RowPart part = walk.first_row();
    Access::prefetch(p.grad, part.at[kGrad], part.place);
    Access::prefetch(p.y, part.at[kY], part.place);
  }
  await_predecessor();

  T sums[Access::kSize] = {};
  walk.for_each_row([&](const RowPart& part, bool /*is_first*/) {
    differentiate_row(p, part, merge, [&](int i, T unscaled) { sums[i] += unscaled; });
  });
  if (!kSums || p.sums.data == nullptr || p.pieces.pass == Pass::summarise) return;
  Access::write_either(p.sums, walk.origin()[kGradBias] + walk.split() * p.split_stride,
                       walk.first_row().place, [&](int i) { return sums[i]; });
}

template <Holding kHolding, Aligned kAligned, bool kSums, int kResidentBlocks>
void launch_backward(const Context& context, const Backward& problem, const SoftmaxPlan& plan,
                     std::int64_t split_stride) {
  const RowDims dims = row_dims(problem.kept, problem.summed);
  const auto rows_of = [&](const Operand& operand, int slot) {
    return row_operand(frame_of(problem), operand, slot, problem.axis, dims);
  };

  visit_access<kHolding, kAligned, /*kBackward=*/true>(problem.y.dtype, [&]<class Access>(Tag<Access>) {
    using T = typename Access::T;
    const BackwardParams<Access> params{.grad_x = rows_of(problem.grad_x, kGradX),
                                        .grad = rows_of(problem.grad, kGrad),
                                        .y = rows_of(problem.y, kY),
                                        .mask = MaskOperand(rows_of(problem.mask, kMask)),
                                        .sums = rows_of(problem.grad_bias, kGradBias),
                                        .split_stride = split_stride,
                                        .scale = static_cast<T>(problem.scale),
                                        .course = {plan, frame_of(problem), problem.axis.size}};
    launch_passes<Total<T>>(context, differentiate<Access, kSums, kResidentBlocks>, params, plan);
  });
}

auto launcher_for(const RowPlan& plan, bool sums) {
  using enum Holding;
  if (plan.holding == strided) return &launch_backward<strided, Aligned::maybe, true, 2>;
  if (plan.holding == many_packs) return &launch_backward<many_packs, Aligned::yes, false, BWD_MANY>;
  if (plan.shifted) return &launch_backward<few_packs, Aligned::maybe, true, 2>;
  return sums ? &launch_backward<few_packs, Aligned::yes, true, BWD_SUMS>
              : &launch_backward<few_packs, Aligned::yes, false, BWD_FEW>;
}

void sum_through_scratch(const Context& context, const Backward& problem, SoftmaxPlan plan) {
  const PartialSumsLayout layout = partial_sums_layout(problem, plan.rows.batch.width, plan.walks.splits);
  const Scratch scratch(context, layout.bytes);
  Backward in_parts = problem;
  in_parts.grad_bias = Operand{scratch.as(), compute_dtype(problem.y.dtype)}.advanced(layout.first);
  in_parts.axis.strides[kGradBias] = 1;
  in_parts.kept = plan.walks.kept = layout.kept;
  launcher_for(plan.rows, /*sums=*/true)(context, in_parts, plan, layout.split_stride);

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
  Backward problem = given;
  if (problem.grad_x.data == nullptr) {
    for (Loop* loop : {&problem.kept, &problem.summed}) {
      for (Dim& dim : *loop) dim.strides[kGradX] = dim.strides[kGrad];
    }
  }
  Repacked mask;
  if (packs_rows(problem) && !packs_mask(problem.mask, problem.axis.strides[kMask], problem.y.dtype)) {
    mask.replace(context, Repacked::Role::mask, problem.mask, kMask, problem.axis,
                 {&problem.kept, &problem.summed});
  }
  const SoftmaxPlan plan = plan_backward(problem, traits_of(context.device));
  if (plan.through_scratch) return sum_through_scratch(context, problem, plan);
  launcher_for(plan.rows, problem.grad_bias.data != nullptr)(context, problem, plan, 0);
}

}  // namespace warpfuse::cuda
