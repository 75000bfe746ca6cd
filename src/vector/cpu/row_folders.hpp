// What the reduction engine does with a block of one row: the part that differs between sums and
// peaks.
#pragma once

#include <array>
#include <cstdint>

#include "cpu/block.hpp"
#include "vector/cpu/kernels.hpp"
#include "vector/cpu/term_blocks.hpp"
#include "vector/problems.hpp"

namespace warpfuse::cpu {

/// Weight is T only if the weights are complex.
template <class T, class Weight>
class RowSum {
  using Reduction = vector::Reduction;

 public:
  using Value = T;
  using State = Accumulator<T>;

  RowSum(const Reduction& problem, const Offsets& strides)
      : blocks_(problem.x, strides[Reduction::kX], problem.y, strides[Reduction::kY]),
        w_(problem.w, strides[Reduction::kW]) {}

  void fold(const Offsets& at, std::int64_t count, State& state) {
    Terms<T> terms = blocks_.read(at[Reduction::kX], at[Reduction::kY], count);
    const Weight* w = w_.read(at[Reduction::kW], count);
    if constexpr (kIsComplex<Weight>) {
      divide_terms(terms, w, count, quotients_.data());
      terms = {quotients_.data()};
    } else {
      terms.w = w;
    }
    state.add(kernels_.sum(terms, count));
  }

 private:
  const ArithmeticKernels<T>& kernels_ = std::get<ArithmeticKernels<T>>(arithmetic_kernels());
  TermBlocks<T> blocks_;
  Block<Weight> w_;
  std::array<T, kIsComplex<Weight> ? kBlockLength<T> : 0> quotients_;
};

template <class Order>
class RowPeak {
  using Reduction = vector::Reduction;

 public:
  using Value = typename Order::Value;
  using State = vector::Peak<Order>;

  RowPeak(const Reduction& problem, const Offsets& strides)
      : x_(problem.x, strides[Reduction::kX]), index_step_(strides[Reduction::kIndex]) {}

  void fold(const Offsets& at, std::int64_t count, State& state) {
    kernels_.along(x_.read(at[Reduction::kX], count), count, at[Reduction::kIndex], index_step_,
                   state);
  }

 private:
  const OrderKernels<Order>& kernels_ = order_kernels<Order>();
  Block<Value> x_;
  std::int64_t index_step_;
};

}  // namespace warpfuse::cpu
