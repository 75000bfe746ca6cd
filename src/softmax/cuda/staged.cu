// Plain softmax of a few classes, and its gradient: a thread takes a whole row in shared memory.
#include "core/softmax_state.hpp"
#include "cuda/staged_rows.cuh"
#include "softmax/cuda/staged.hpp"

namespace warpfuse::cuda {
namespace {

template <class T>
struct StagedParams {
  Operand result;
  Operand inputs[2];  ///< x; or grad and y
  T scale;
  DenseRows rows;
};

template <class T, class Access>
__launch_bounds__(kBlock, 4)
__global__ void normalise_staged(const __grid_constant__ StagedParams<T> p) {
  using Staged = StagedRows<T, Access::kWidth>;
  const Staged staged(p.rows);
  await_predecessor();

  T values[Staged::kSize];
  Access::read(staged.batch_of(p.inputs[0]), values, T{});
#pragma unroll
  for (T& value : values) value *= p.scale;
  staged.by_rows(values, [](const Staged::Row& row) {
    SoftmaxState<T> state{kLowest<T>, 0};
    row.each([&](T score) { state.peak = fmax(state.peak, score); });
    row.each([&](T& value) { state.sum += value = exp_below(value, state.peak); });
    const T factor = state.sum == 0 ? 0 : 1 / state.sum;
    row.each([&](T& value) { value *= factor; });
  });
  Access::write(staged.batch_of(p.result), values);
}

template <class T, class Access>
__launch_bounds__(kBlock, Access::kWidth == 8 ? 2 : 3)
__global__ void differentiate_staged(const __grid_constant__ StagedParams<T> p) {
  using Staged = StagedRows<T, Access::kWidth>;
  const Staged staged(p.rows);
  await_predecessor();

  T grad[Staged::kSize];
  T y[Staged::kSize];
  T values[Staged::kSize];
  Access::read(staged.batch_of(p.inputs[0]), grad, T{});
  Access::read(staged.batch_of(p.inputs[1]), y, T{});
#pragma unroll
  for (int i = 0; i < Staged::kSize; ++i) values[i] = y[i] * grad[i];
  staged.by_rows(values, [](const Staged::Row& row) {
    T expected = 0;
    row.each([&](T term) { expected += term; });
    row.each([&](T& value) { value = expected; });
  });
#pragma unroll
  for (int i = 0; i < Staged::kSize; ++i) values[i] = y[i] * (grad[i] - values[i]) * p.scale;
  Access::write(staged.batch_of(p.result), values);
}

/// `kernel_for` takes the Tags of the arithmetic and of the access.
template <class KernelFor>
void launch_staged(const Context& context, const Operand& result, const Operand& first,
                   const Operand& second, double scale, const Dim& rows, std::int64_t length,
                   const KernelFor& kernel_for) {
  visit_float(first.dtype, [&]<class Stored>(Tag<Stored>) {
    using T = Computed<Stored>;
    const auto launch_with = [&]<class Access>(Tag<Access> access) {
      const DenseRows dense(rows.size, length, staged_batch(Access::kWidth, kDTypeOf<T>));
      const Launcher launch(context);
      launch(kernel_for(Tag<T>{}, access), {dense.blocks()},
             StagedParams<T>{result, {first, second}, static_cast<T>(scale), dense});
    };
    constexpr int kWidth = pack_width(kDTypeOf<Stored>);
    const auto packs = [&](const Operand& each) {
      return starts_a_pack(each, first.dtype, kWidth);
    };
    if (packs(result) && packs(first) && packs(second))
      return launch_with(Tag<Packed<Stored, kWidth>>{});
    launch_with(Tag<Strided>{});
  });
}

}  // namespace

void solve_staged(const Context& context, const softmax_family::Forward& problem) {
  launch_staged(
      context, problem.out, problem.x, problem.x, problem.scale, problem.rows[0], problem.axis.size,
      []<class T, class Access>(Tag<T>, Tag<Access>) { return normalise_staged<T, Access>; });
}

void solve_staged(const Context& context, const softmax_family::Backward& problem) {
  launch_staged(context, problem.grad_x, problem.grad, problem.y, problem.scale, problem.kept[0],
                problem.axis.size, []<class T, class Access>(Tag<T>, Tag<Access>) {
                  return differentiate_staged<T, Access>;
                });
}

}  // namespace warpfuse::cuda
