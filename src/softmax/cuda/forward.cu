// A team of threads holds a row in registers, from a few lanes for a short row to a cluster of
// blocks for a long one. So x is read once, and each exponential is taken once.
//
// A thread takes exponentials against its own peak, without waiting for the others. Once the team
// has merged its states, one factor for each thread turns them into probabilities.
//
// A team goes on through a few rows that share a row of the bias, which is read only once.
#include "core/dispatch.hpp"
#include "softmax/cuda/exponential.cuh"
#include "softmax/cuda/repack.hpp"
#include "softmax/cuda/row_access.cuh"
#include "softmax/cuda/row_merge.cuh"
#include "softmax/cuda/staged.hpp"
#include "softmax/cuda/stash.cuh"
#include "softmax/cuda/walk.cuh"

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
  /// From one step of a walk to the next.
  bool biases_vary;
  bool mask_varies;
  T scale;
  /// What a row that the mask empties is filled with.
  T filler;
  Pieces<SoftmaxState<T>> pieces{};
  Course<Access::kRank> course;
};

template <class Access>
using Registers = typename Access::T[Access::kSize];
template <class Access>
using BiasStash = Stash<typename Access::T, Access::kSize>;

template <class Access>
__device__ __forceinline__ void stash_biases(const ForwardParams<Access>& p,
                                             const Walk<Access>& walk) {
#pragma unroll 1
  for (int b = 0; b < p.bias_count; ++b) {
    Access::read_either(p.biases[b], b == 0 ? walk.at[kBias] : walk.at[kSecondBias], walk.place,
                        [b](int first, const auto& values) {
                          BiasStash<Access>::put(first, values, /*add=*/b > 0);
                        });
  }
}

template <class T>
struct Exponentials {
  SoftmaxState<T> state;
  /// What the values have yet to be multiplied by. The state's sum has been.
  T correction = 1;
};

/// Turns the thread's scores into exponentials against their own peak.
template <class Access, class T = typename Access::T>
__device__ __forceinline__ Exponentials<T> exponentiate(Registers<Access>& values,
                                                        Bits<Access::kSize> kept) {
  constexpr int kSize = Access::kSize;
  if (kept != kAllBits<kSize>)
    unrolled<kSize>([&](int i) { values[i] = has_bit(kept, i) ? values[i] : kMinusInfinity<T>; });
  // Two chains, so that each instruction need not wait for the one before.
  T peaks[2] = {kept != 0 ? kLowest<T> : kMinusInfinity<T>, values[1]};
  unrolled<kSize>([&](int i) { peaks[i % 2] = fmax(peaks[i % 2], values[i]); });
  Exponentials<T> own{{fmax(peaks[0], peaks[1]), 0}};

  const T base = own.state.base();
  if constexpr (Access::kWidth == 8) {
    // 16-bit rows are short of instructions, so one both scales and subtracts. The offset's
    // rounding is the same for all, and is taken out afterwards.
    const bool moderate = fabs(base) < 256;
    if (!moderate && kept != 0) unrolled<kSize>([&](int i) { values[i] -= base; });
    const T offset = moderate ? base * -kLog2E : 0;
    unrolled<kSize>([&](int i) { values[i] = fast_exp2(fma(values[i], kLog2E, offset)); });
    if (moderate) own.correction = 1 - fma(base, kLog2E, offset) * (1 / kLog2E);
  } else if constexpr (std::is_same_v<T, double>) {
    unrolled<kSize>([&](int i) { values[i] = exp_of_negative(values[i] - base); });
  } else {
    unrolled<kSize>([&](int i) { values[i] = exp_below(values[i], base); });
  }
  T sums[2] = {values[0], values[1]};
  unrolled<kSize - 2>([&](int i) { sums[i % 2] += values[i + 2]; });
  own.state.sum = (sums[0] + sums[1]) * own.correction;
  return own;
}

template <class Access>
__launch_bounds__(kBlock, resident_blocks(Direction::forward, Access::kBatch))
__global__ void normalise(const __grid_constant__ ForwardParams<Access> p) {
  using T = typename Access::T;
  constexpr int kSize = Access::kSize;
  RowMerger merge(Access::teams(p.course.teams), p.pieces);
  Walk<Access> walk(p.course, p.pieces.block_index());
  const bool biased = !Access::kLong && p.bias_count > 0;
  if (biased || starts_early()) Access::prefetch(p.x, walk.at[kX], walk.place);
  await_predecessor();

  Bits<kSize> kept = kAllBits<kSize>;
  // A mask that stays the same, as a causal one does, spares the later rows some reading.
  const auto needed = [&] { return p.mask_varies ? walk.place : walk.place.up_to(kept); };
  const auto prefetch_next = [&] {
    if (walk.foresees_next()) Access::prefetch(p.x, walk.at[kX] + p.course.stride[kX], needed());
  };
  // Asked for too early, much would leave the L2 cache again before its turn.
  constexpr bool kPrefetchesEarly = Access::kBatch.packs <= 3;
#pragma unroll 1
  do {
    if (biased && (walk.is_first() || p.biases_vary)) stash_biases(p, walk);
    const typename Access::Values x(p.x, walk.at[kX], needed());
    if (kPrefetchesEarly) prefetch_next();
    if (walk.is_first() || p.mask_varies) kept = Access::kept(p.mask, walk.at[kMask], walk.place);

    Registers<Access> values;
    if (biased) {
      BiasStash<Access>::get([&](int i, T bias) { values[i] = fma(x[i], p.scale, bias); });
    } else {
      // Not a product, which might be fused into the subtraction of its own rounded value.
      unrolled<kSize>([&](int i) { values[i] = fma(x[i], p.scale, T{0}); });
    }
    const Exponentials<T> own = exponentiate<Access>(values, kept);
    if (!kPrefetchesEarly) prefetch_next();
    const SoftmaxState<T> whole = merge(own.state, walk);
    if (p.pieces.pass == Pass::summarise) continue;

    T factor = whole.normaliser(own.state.base()) * own.correction;
    if (!(whole.sum > 0)) {  // no score counts, or one is NaN
      const T masked = whole.kept_nothing() ? p.filler : 0;
      unrolled<kSize>([&](int i) { values[i] = has_bit(kept, i) ? whole.sum : masked; });
      factor = 1;
    }
    Access::write(p.out, walk.at[kOut], walk.place, [&](int i) { return values[i] * factor; });
  } while (walk.advance());
}

template <class Access>
void launch_forward(const Context& context, const Forward& problem, const SoftmaxPlan& plan) {
  using T = typename Access::T;
  const RowDims dims = row_dims(problem.rows);
  const auto rows_of = [&](const Operand& operand, int slot) {
    return row_operand(problem.out, operand, slot, problem.axis, dims);
  };
  const Course<Access::kRank> course(plan, problem.out, problem.axis);
  const ForwardParams<Access> params{
      .out = rows_of(problem.out, kOut),
      .x = rows_of(problem.x, kX),
      .mask = MaskOperand(rows_of(problem.mask, kMask)),
      .biases = {rows_of(problem.biases[0], kBias), rows_of(problem.biases[1], kSecondBias)},
      .bias_count = (problem.biases[0].data != nullptr) + (problem.biases[1].data != nullptr),
      .biases_vary = course.varies(kBias) || course.varies(kSecondBias),
      .mask_varies = course.varies(kMask),
      .scale = static_cast<T>(problem.scale),
      .filler =
          static_cast<T>(problem.empty_rows == EmptyRows::uniform ? 1.0 / problem.axis.size : 0),
      .course = course};
  launch_passes<SoftmaxState<T>>(context, normalise<Access>, params, plan,
                                 params.bias_count > 0 ? BiasStash<Access>::kBytes : 0);
}

}  // namespace

template <>
void solve(const Context& context, const Forward& given) {
  const DeviceTraits device = traits_of(context.device);
  if (stages_rows(given, device)) return solve_staged(context, given);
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

  const SoftmaxPlan plan = plan_forward(problem, device);
  visit_access<Direction::forward>(
      problem.x.dtype, plan.rows.batch,
      [&]<class Access>(Tag<Access>) { launch_forward<Access>(context, problem, plan); });
}

}  // namespace warpfuse::cuda
