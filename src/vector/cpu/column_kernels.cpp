// Sums down the columns of a few lines.
#include "cpu/cache.hpp"
#include "vector/cpu/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "vector/cpu/column_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace warpfuse::cpu::HWY_NAMESPACE {
namespace {

/// Adds a tree of `Lines` lines to each column from `column` on. Narrower vectors take the last
/// few.
template <int Lines, bool Multiplies, class T, class D = hn::ScalableTag<Real<T>>>
HWY_INLINE void add_tree(const TermRows<T>& terms, std::int64_t column, std::int64_t count, T* sums,
                         T* errors) {
  using S = Simd<T, D>;
  const auto term = [&](std::int64_t line) HWY_ATTR {
    const auto x = S::load(terms.x[line] + column);
    if constexpr (Multiplies) {
      return S::multiply(x, S::load(terms.y[line] + column), S::cross_signs(terms.conjugate_x));
    } else {
      return x;
    }
  };
  for (; column + S::kWidth <= count; column += S::kWidth) {
    // The processor cannot follow so many streams.
    if (column * sizeof(T) % kCacheLine == 0) {
      for (int line = kLinesInTree; line < kLinesInTree + Lines; ++line) {
        prefetch_to_l2(terms.x[line] + column);
        if constexpr (Multiplies) prefetch_to_l2(terms.y[line] + column);
      }
    }
    auto sum = S::load(sums + column);
    if constexpr (std::is_integral_v<T>) {
      sum = sum + tree_sum<Lines>(term, 0, 1);
    } else {
      const auto error = add_and_find_error(sum, tree_sum<Lines>(term, 0, 1));
      S::store(S::load(errors + column) + error, errors + column);
    }
    S::store(sum, sums + column);
    if constexpr (S::kWidth < Simd<T>::kWidth) {
      column += S::kWidth;
      break;
    }
  }
  if constexpr (S::kWidth > 1) {
    if (column < count)
      add_tree<Lines, Multiplies, T, hn::Half<D>>(terms, column, count, sums, errors);
  }
}

template <int Lines, bool Multiplies, class T>
void add_trees(TermRows<T> terms, std::int64_t lines, std::int64_t count, T* sums, T* errors) {
  for (; lines >= Lines; lines -= Lines) {
    add_tree<Lines, Multiplies>(terms, 0, count, sums, errors);
    terms.x = terms.x.from(Lines);
    terms.y = terms.y.from(Lines);
  }
  if constexpr (Lines > 1) {
    if (lines > 0) add_trees<Lines / 2, Multiplies>(terms, lines, count, sums, errors);
  }
}

template <class T>
void add_lines(const TermRows<T>& terms, std::int64_t lines, std::int64_t count, T* sums,
               T* errors) {
  if (terms.y.data == nullptr)
    return add_trees<kLinesInTree, false>(terms, lines, count, sums, errors);
  if constexpr (std::is_integral_v<T>) {
    // Few targets multiply 64-bit lanes.
    for (std::int64_t line = 0; line < lines; ++line) {
      for (std::int64_t i = 0; i < count; ++i) sums[i] += terms.x[line][i] * terms.y[line][i];
    }
  } else {
    add_trees<kLinesInTree, true>(terms, lines, count, sums, errors);
  }
}

template <class T>
void add_errors(const T* HWY_RESTRICT errors, std::int64_t count, T* HWY_RESTRICT sums) {
  if constexpr (kIsComplex<T>) {
    add_errors(reinterpret_cast<const Real<T>*>(errors), 2 * count,
               reinterpret_cast<Real<T>*>(sums));
  } else if constexpr (!std::is_integral_v<T>) {
    // After an infinity the error is NaN, and the plain sum is the answer.
    for (std::int64_t i = 0; i < count; ++i) sums[i] += is_nan(errors[i]) ? T{} : errors[i];
  }
}

}  // namespace

PerType<ColumnKernels> column_table() {
  return make_table<ColumnKernels>([]<class T>(Tag<T>) {
    return ColumnKernels<T>{add_lines<T>, add_errors<T>};
  });
}

}  // namespace warpfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warpfuse::cpu {
WARPFUSE_DISPATCH_TABLE(column_kernels, column_table)
}  // namespace warpfuse::cpu
#endif
