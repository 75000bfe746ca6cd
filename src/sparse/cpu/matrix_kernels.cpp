// Multiplies a strip by a matrix.
#include <algorithm>

#include "cpu/cache.hpp"
#include "sparse/cpu/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "sparse/cpu/matrix_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace warpfuse::cpu::sparse::HWY_NAMESPACE {
namespace {

using namespace cpu::HWY_NAMESPACE;

template <class Index, class Decode>
HWY_INLINE std::uint32_t copy_decoded(const Index* HWY_RESTRICT from, int count,
                                      std::uint32_t* HWY_RESTRICT to, const Decode& decode) {
  std::uint32_t largest = 0;
  for (int i = 0; i < count; ++i) largest = std::max(largest, to[i] = decode(from[i]));
  return largest;
}

bool copy_columns(const sparse_family::Indices& from, int count, std::int64_t window_start,
                  std::int64_t limit, std::uint32_t* to) {
  if (from.width == 2) {
    const auto start = static_cast<std::uint32_t>(window_start);
    return limit > copy_decoded(from.as<std::uint16_t>(), count, to, [=](std::uint16_t low_bits) {
             return start + static_cast<std::uint16_t>(low_bits - start);
           });
  }
  if (from.width == 4) {
    return limit > copy_decoded(from.as<std::uint32_t>(), count, to,
                                [](std::uint32_t column) { return column; });
  }
  std::uint64_t all_bits = 0;
  const std::uint32_t largest =
      copy_decoded(from.as<std::uint64_t>(), count, to, [&](std::uint64_t column) {
        all_bits |= column;
        return static_cast<std::uint32_t>(column);
      });
  return limit > largest && all_bits <= UINT32_MAX;
}

std::uint16_t largest_column(const std::uint16_t* columns, std::int64_t count) {
  std::uint16_t largest = 0;
  for (std::int64_t i = 0; i < count; ++i) largest = std::max(largest, columns[i]);
  return largest;
}

/// sum + value·x
template <class S, class T>
HWY_INLINE auto add_scaled(typename S::Vec sum, T value, typename S::Vec x) {
  if constexpr (kIsComplex<T>) {
    const auto re = hn::Set(S::kTag, value.re);
    const auto im = hn::Set(S::kTag, value.im) * S::cross_signs(false);
    return hn::MulAdd(im, S::swap_parts(x), hn::MulAdd(re, x, sum));
  } else {
    return hn::MulAdd(S::splat(value), x, sum);
  }
}

/// Columns [first, end) in blocks of `Vectors` vectors, with one block of a row's sums in
/// registers. If they do not fill one block, its last vector moves back to end with them.
template <class S, int Vectors, class T>
HWY_NOINLINE void times_blocks(const Strip<T> strip, Rows<const T> x, Rows<T> out,
                               std::int64_t first, std::int64_t end_column) {
  constexpr int kBlock = Vectors * S::kWidth;
  constexpr int kLine = kCacheLine / sizeof(T);
  constexpr int kAhead = 16;
  const std::int64_t length = std::min<std::int64_t>(kBlock, end_column - first);
  const auto place = [length](int v) {
    return v + 1 < Vectors ? v * S::kWidth : length - S::kWidth;
  };
  for (std::int64_t row = 0, begin = 0; row < strip.rows; begin = strip.ends[row++]) {
    const std::int64_t end = strip.ends[row];
    for (std::int64_t column = first; column < end_column; column += kBlock) {
      typename S::Vec sums[Vectors];
      for (auto& sum : sums) sum = S::zero();
      const auto add_entry = [&](std::int64_t e) HWY_ATTR {
        const T* terms = x[strip.columns[e]] + column;
        for (int v = 0; v < Vectors; ++v) {
          sums[v] = add_scaled<S>(sums[v], strip.values[e], S::load(terms + place(v)));
        }
      };
      if (strip.x_is_cached) {
#pragma GCC unroll 2
        for (std::int64_t e = begin; e < end; ++e) add_entry(e);
      } else {
        for (std::int64_t e = begin; e < end; ++e) {
          const T* upcoming = x[strip.columns[e + kAhead]] + column;
          for (int i = 0; i < kBlock - S::kWidth + 1; i += kLine) __builtin_prefetch(upcoming + i);
          __builtin_prefetch(upcoming + length - 1);
          add_entry(e);
        }
      }
      for (int v = 0; v < Vectors; ++v) S::store(sums[v], out[row] + column + place(v));
    }
  }
}

/// The columns from `first` on, which `Vectors` vectors cover, in one pass over the strip.
template <class T, class D, int Vectors>
void times_rest(const Strip<T>& strip, Rows<const T> x, Rows<T> out, std::int64_t first,
                std::int64_t width) {
  using S = Simd<T, D>;
  if constexpr (Vectors > 1) {
    if (width - first <= (Vectors - 1) * S::kWidth) {
      return times_rest<T, D, Vectors - 1>(strip, x, out, first, width);
    }
  } else if constexpr (S::kWidth > 1) {
    if (width < S::kWidth) return times_rest<T, hn::Half<D>, 2>(strip, x, out, first, width);
  }
  times_blocks<S, Vectors>(strip, x, out, first, width);
}

template <class T>
void times_matrix(const Strip<T>& strip, Rows<const T> x, Rows<T> out, std::int64_t width) {
  constexpr int kVectors = 8;
  const std::int64_t whole = width - width % (kVectors * Simd<T>::kWidth);
  if (whole > 0) times_blocks<Simd<T>, kVectors>(strip, x, out, 0, whole);
  if (whole < width) times_rest<T, hn::ScalableTag<Real<T>>, kVectors>(strip, x, out, whole, width);
}

template <class T>
constexpr MatrixKernels<T> kKernels{times_matrix<T>, copy_columns, largest_column};

}  // namespace

PerInexact<MatrixKernels> matrix_table() {
  return {kKernels<float>, kKernels<double>, kKernels<Complex<float>>, kKernels<Complex<double>>};
}

}  // namespace warpfuse::cpu::sparse::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warpfuse::cpu::sparse {
WARPFUSE_DISPATCH_TABLE(matrix_kernels, matrix_table)
}  // namespace warpfuse::cpu::sparse
#endif
