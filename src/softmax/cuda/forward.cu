// A team of threads holds a row in registers, from a few lanes for a short row to a cluster of
// blocks for a long one. So x is read once, and each exponential is taken once.
//
// A thread takes exponentials against its own peak, without waiting for the others. Once the team
// has merged its states, one factor for each thread turns them into probabilities.
//
// A team goes on through a few rows that share a row of the bias, which stays in registers.
#include "core/dispatch.hpp"
#include "softmax/cuda/repack.hpp"
#include "softmax/cuda/row_access.cuh"
#include "softmax/cuda/walk.cuh"

#ifndef FWD_FEW
#define FWD_FEW 2
#endif
#ifndef FWD_PLAIN
#define FWD_PLAIN 3
#endif
#ifndef FWD_MANY
#define FWD_MANY 2
#endif
namespace warpfuse::cuda {
namespace {

using softmax_family::Forward;
using enum Forward::Slot;

template <class Access>
struct ForwardParams {
  using T = typename Access::T;

  RowOperand out;
  RowOperand x;
  MaskOperand mask;
  RowOperand biases[kMaxBiases];
  int bias_count;
  /// Some bias differs from one step of a walk to the next.
  bool biases_vary;
  T scale;
  /// What a row that the mask empties is filled with.
  T filler;
  Pieces<SoftmaxState<T>> pieces{};
  Course<Access::kRank> course;
};

template <class Access>
using Registers = typename Access::T[Access::kSize];

template <class Access>
__device__ __forceinline__ void add_up_biases(const ForwardParams<Access>& p, const RowPart& part,
                                              Registers<Access>& sums) {
#pragma unroll
  for (int i = 0; i < Access::kSize; ++i) sums[i] = 0;
#pragma unroll 1
  for (int b = 0; b < p.bias_count; ++b) {
    Access::read_either(p.biases[b], b == 0 ? part.at[kBias] : part.at[kSecondBias], part.place,
                        p.course.tiling.packs, [&](int i, auto bias) { sums[i] += bias; });
  }
}

/// `score(i, x)` gives the score of the thread's i-th element.
template <class Access, class Merger, class Score>
__device__ __forceinline__ void normalise_row(const ForwardParams<Access>& p, const RowPart& part,
                                              Merger& merge, const Score& score) {
  using T = typename Access::T;
  const int packs = p.course.tiling.packs;
  const auto for_each = [packs](const auto& f) { for_each_held<Access>(packs, f); };
  const typename Access::Values x(p.x, part.at[kX], part.place);
  const auto kept = Access::kept(p.mask, part.at[kMask], part.place);

  Registers<Access> values;
  // All of them, or the compiler would take the rest for live from the last row.
#pragma unroll
  for (int i = 0; i < Access::kSize; ++i) values[i] = score(i, x[i]);
  if (kept != all_held<Access>(packs))
    for_each([&](int i) { values[i] = has_bit(kept, i) ? values[i] : kMinusInfinity<T>; });

  SoftmaxState<T> own{kept != 0 ? kLowest<T> : kMinusInfinity<T>, 0};
  for_each([&](int i) { own.peak = fmax(own.peak, values[i]); });
  const T base = own.base();
  for_each([&](int i) {
    values[i] = exp_below(values[i], base);
    own.sum += values[i];
  });

  const SoftmaxState<T> whole = merge(own, part.row, part.piece);
  if (p.pieces.pass == Pass::summarise) return;
  T factor = whole.normaliser(base);
  if (!(whole.sum > 0)) {  // no score counts, or one is NaN
    const T masked = whole.kept_nothing() ? p.filler : 0;
    for_each([&](int i) { values[i] = has_bit(kept, i) ? whole.sum : masked; });
    factor = 1;
  }
  Access::write(p.out, part.at[kOut], part.place, [&](int i) { return values[i] * factor; });
}

template <class Access, bool kBiased, int kResidentBlocks>
__launch_bounds__(kBlock, kResidentBlocks)
__global__ void normalise(const __grid_constant__ ForwardParams<Access> p) {
  using T = typename Access::T;
  RowMerger merge(Access::teams(p.course.tiling.teams), p.pieces);
  const Walk<Access> walk(p.course, p.pieces.block_index());
  if (kBiased || starts_early()) {
    const RowPart part = walk.first_row();
    Access::prefetch(p.x, part.at[kX], part.place);
  }
  await_predecessor();

  Registers<Access> biases;
  walk.for_each_row([&](const RowPart& part, bool is_first) {
    if (kBiased && (is_first || p.biases_vary)) {
      if (!is_first) Access::prefetch(p.x, part.at[kX], part.place);
      add_up_biases(p, part, biases);
    }
    normalise_row(p, part, merge, [&](int i, T x) {
      if constexpr (kBiased) return fma(x, p.scale, biases[i]);
      return x * p.scale;
    });
  });
}

template <Holding kHolding, Aligned kAligned, bool kBiased, int kResidentBlocks>
void launch_forward(const Context& context, const Forward& problem, const SoftmaxPlan& plan) {
  const RowDims dims = row_dims(problem.rows);
  const auto rows_of = [&](const Operand& operand, int slot) {
    return row_operand(problem.out, operand, slot, problem.axis, dims);
  };
  const std::int64_t length = problem.axis.size;
  const double filler = problem.empty_rows == EmptyRows::uniform ? 1.0 / length : 0;
  const Offsets& step = plan.walks.walked[0].strides;

  visit_access<kHolding, kAligned, /*kBackward=*/false>(problem.x.dtype, [&]<class Access>(Tag<Access>) {
    using T = typename Access::T;
    const ForwardParams<Access> params{
        .out = rows_of(problem.out, kOut),
        .x = rows_of(problem.x, kX),
        .mask = MaskOperand(rows_of(problem.mask, kMask)),
        .biases = {rows_of(problem.biases[0], kBias), rows_of(problem.biases[1], kSecondBias)},
        .bias_count = (problem.biases[0].data != nullptr) + (problem.biases[1].data != nullptr),
        .biases_vary = step[kBias] != 0 || step[kSecondBias] != 0,
        .scale = static_cast<T>(problem.scale),
        .filler = static_cast<T>(filler),
        .course = {plan, problem.out, length}};
    launch_passes<SoftmaxState<T>>(context, normalise<Access, kBiased, kResidentBlocks>, params, plan);
  });
}

auto launcher_for(const RowPlan& plan, bool biased) {
  using enum Holding;
  if (plan.holding == strided) return &launch_forward<strided, Aligned::maybe, true, 2>;
  if (plan.holding == many_packs) {
    return plan.shifted ? &launch_forward<many_packs, Aligned::no, false, 2>
                        : &launch_forward<many_packs, Aligned::yes, false, FWD_MANY>;
  }
  if (plan.shifted) return &launch_forward<few_packs, Aligned::no, true, 2>;
  return biased ? &launch_forward<few_packs, Aligned::yes, true, FWD_FEW>
                : &launch_forward<few_packs, Aligned::yes, false, FWD_PLAIN>;
}

}  // namespace

template <>
void solve(const Context& context, const Forward& given) {
  Forward problem = given;
  Repacked mask;
  Repacked biases[kMaxBiases];
  if (packs_rows(problem)) {
    Dim& axis = problem.axis;
    if (!packs_mask(problem.mask, axis.strides[kMask], problem.x.dtype))
      mask.replace(context, Repacked::Role::mask, problem.mask, kMask, axis, {&problem.rows});
    for (int i = 0; i < kMaxBiases; ++i) {
      if (packs_bias(problem.biases[i], axis.strides[kBias + i])) continue;
      biases[i].replace(context, Repacked::Role::bias, problem.biases[i], kBias + i, axis,
                        {&problem.rows});
    }
  }

  const SoftmaxPlan plan = plan_forward(problem, traits_of(context.device));
  launcher_for(plan.rows, problem.biases[0].data != nullptr)(context, problem, plan);
}

}  // namespace warpfuse::cuda
