#pragma once

#include "cpu/block.hpp"
#include "cpu/row_block.hpp"
#include "vector/cpu/kernels.hpp"
#include "vector/problems.hpp"

namespace warpfuse::cpu {

/// Kernels conjugate a product's x for free.
inline bool kernel_conjugates(const Operand& x, const Operand& y) {
  return x.conjugate && y.data != nullptr;
}

/// out = terms / w. The kernels divide only by reals.
template <class Weight, class T>
void divide_terms(Terms<T> terms, const Weight* w, std::int64_t count, T* out) {
  if constexpr (!kIsComplex<Weight>) terms.w = w;
  std::get<ArithmeticKernels<T>>(arithmetic_kernels()).add(nullptr, terms, count, out);
  if constexpr (kIsComplex<Weight>) {
    for (std::int64_t i = 0; i < count; ++i) out[i] = out[i] / w[i];
  }
}

/// The blocks of a product's or a plain sum's operands.
template <class T>
class TermBlocks {
 public:
  TermBlocks(const Operand& x, std::int64_t x_stride, const Operand& y, std::int64_t y_stride)
      : conjugate_x_(kernel_conjugates(x, y)),
        x_(conjugate_x_ ? x.conjugated() : x, x_stride),
        y_(y, y_stride) {}

  Terms<T> read(std::int64_t x_offset, std::int64_t y_offset, std::int64_t count) {
    return {x_.read(x_offset, count), y_.read(y_offset, count), nullptr, conjugate_x_};
  }

 private:
  bool conjugate_x_;
  Block<T> x_;
  Block<T> y_;
};

/// The same for a reduction's terms, several runs at a time.
template <class T, int kCapacity = kBlockLength<T>>
class TermRowBlocks {
  using Reduction = vector::Reduction;

 public:
  TermRowBlocks(const Reduction& problem, const Dim& along, const Dim& between)
      : conjugate_x_(kernel_conjugates(problem.x, problem.y)),
        x_(conjugate_x_ ? problem.x.conjugated() : problem.x, {along, between, Reduction::kX}),
        y_(problem.y, {along, between, Reduction::kY}) {}

  static bool are_cheap(const Reduction& problem, const Dim& along, const Dim& between) {
    return RowBlock<T>::is_cheap(problem.x, {along, between, Reduction::kX}) &&
           RowBlock<T>::is_cheap(problem.y, {along, between, Reduction::kY});
  }

  TermRows<T> read(const Offsets& at, std::int64_t rows) {
    return {x_.read(at[Reduction::kX], rows), y_.read(at[Reduction::kY], rows), conjugate_x_};
  }

 private:
  bool conjugate_x_;
  RowBlock<T, kCapacity> x_;
  RowBlock<T, kCapacity> y_;
};

}  // namespace warpfuse::cpu
