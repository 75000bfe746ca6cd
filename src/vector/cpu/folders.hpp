// What the reduction engine does with a block: the part that differs between sums and peaks.
//
// A folder serves one task. `along` folds a block into one row's state. `across` folds it into as
// many states as it has elements, and `settle` completes those after the last block.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/integer_math.hpp"
#include "cpu/block.hpp"
#include "cpu/cache.hpp"
#include "vector/cpu/kernels.hpp"
#include "vector/cpu/term_blocks.hpp"
#include "vector/problems.hpp"

namespace warpfuse::cpu {

/// Weight is T only if the weights are complex.
template <class T, class Weight = Real<T>>
class SumFolder {
  using Reduction = vector::Reduction;

 public:
  using Value = T;
  using State = Accumulator<T>;

  SumFolder(const Reduction& problem, const Offsets& strides)
      : blocks_(problem.x, strides[Reduction::kX], problem.y, strides[Reduction::kY]),
        w_(problem.w, strides[Reduction::kW]),
        most_pending_(std::clamp(ceil_log2(iteration_count(problem.reduced)), 1, kPendingLimit)) {}

  void along(const Offsets& at, std::int64_t count, State& state) {
    state.add(kernels_.sum(read(at, count), count));
  }

  void across(const Offsets& at, std::int64_t count, State* states) {
    kernels_.add(pending_ == 0 ? nullptr : partial_.data(), read(at, count), count,
                 partial_.data());
    if (++pending_ == most_pending_) settle(count, states);
  }

  void settle(std::int64_t count, State* states) {
    if (pending_ > 0)
      std::get<ScanKernels<T>>(scan_kernels()).across(partial_.data(), count, states, nullptr);
    pending_ = 0;
  }

 private:
  /// How many blocks are added in T's own precision before they join the wide states. Fewer
  /// for a short sum, so that it rounds no more often than a pairwise one.
  static constexpr int kPendingLimit = 8;

  Terms<T> read(const Offsets& at, std::int64_t count) {
    Terms<T> terms = blocks_.read(at[Reduction::kX], at[Reduction::kY], count);
    const Weight* w = w_.read(at[Reduction::kW], count);
    if constexpr (kIsComplex<Weight>) {
      kernels_.add(nullptr, terms, count, quotients_.data());
      for (std::int64_t i = 0; i < count; ++i) quotients_[i] = quotients_[i] / w[i];
      return {quotients_.data()};
    } else {
      terms.w = w;
      return terms;
    }
  }

  const ArithmeticKernels<T>& kernels_ = std::get<ArithmeticKernels<T>>(arithmetic_kernels());
  TermBlocks<T> blocks_;
  Block<Weight> w_;
  int most_pending_;
  int pending_ = 0;
  alignas(kCacheLine) std::array<T, kBlockLength<T>> partial_;
  std::array<T, kIsComplex<Weight> ? kBlockLength<T> : 0> quotients_;
};

template <class Order>
class PeakFolder {
  using Reduction = vector::Reduction;

 public:
  using Value = typename Order::Value;
  using State = vector::Peak<Order>;

  PeakFolder(const Reduction& problem, const Offsets& strides)
      : x_(problem.x, strides[Reduction::kX]), index_step_(strides[Reduction::kIndex]) {}

  void along(const Offsets& at, std::int64_t count, State& state) {
    kernels_.along(x_.read(at[Reduction::kX], count), count, at[Reduction::kIndex], index_step_,
                   state);
  }

  void across(const Offsets& at, std::int64_t count, State* states) {
    kernels_.across(x_.read(at[Reduction::kX], count), count, at[Reduction::kIndex], states);
  }

  void settle(std::int64_t /*count*/, State* /*states*/) {}

 private:
  const OrderKernels<Order>& kernels_ = order_kernels<Order>();
  Block<Value> x_;
  std::int64_t index_step_;
};

}  // namespace warpfuse::cpu
