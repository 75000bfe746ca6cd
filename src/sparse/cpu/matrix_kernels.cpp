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

/// sums += value·x, for `Vectors` vectors.
template <class S, int Vectors, class T>
HWY_INLINE void add_scaled(typename S::Vec* sums, T value, const T* x) {
  if constexpr (kIsComplex<T>) {
    const auto re = hn::Set(S::kTag, value.re);
    const auto im = hn::Set(S::kTag, value.im) * S::cross_signs(false);
    for (int v = 0; v < Vectors; ++v) {
      const auto loaded = S::load(x + v * S::kWidth);
      sums[v] = hn::MulAdd(im, S::swap_parts(loaded), hn::MulAdd(re, loaded, sums[v]));
    }
  } else {
    for (int v = 0; v < Vectors; ++v) {
      sums[v] = hn::MulAdd(S::splat(value), S::load(x + v * S::kWidth), sums[v]);
    }
  }
}

/// Columns [first, first + blocks·Vectors·kWidth), with one block of a row's sums in registers.
template <class S, int Vectors, class T>
HWY_NOINLINE void times_blocks(const Strip<T> strip, Rows<const T> x, Rows<T> out,
                               std::int64_t first, std::int64_t blocks) {
  constexpr int kBlock = Vectors * S::kWidth;
  constexpr int kLine = kCacheLine / sizeof(T);
  constexpr int kAhead = 16;
  const std::int64_t last = first + blocks * kBlock;
  for (std::int64_t row = 0, begin = 0; row < strip.rows; begin = strip.ends[row++]) {
    const std::int64_t end = strip.ends[row];
    for (std::int64_t column = first; column < last; column += kBlock) {
      typename S::Vec sums[Vectors];
      for (auto& sum : sums) sum = S::zero();
      for (std::int64_t e = begin; e < end; ++e) {
        const T* upcoming = x[strip.columns[e + kAhead]] + column;
        for (int i = 0; i < kBlock; i += kLine) __builtin_prefetch(upcoming + i);
        __builtin_prefetch(upcoming + kBlock - 1);
        add_scaled<S, Vectors>(sums, strip.values[e], x[strip.columns[e]] + column);
      }
      for (int v = 0; v < Vectors; ++v) S::store(sums[v], out[row] + column + v * S::kWidth);
    }
  }
}

/// Columns from `first` on, in the widest blocks that fit. The last may overlap those before it.
template <class T, class D, int Vectors>
void times_columns(const Strip<T>& strip, Rows<const T> x, Rows<T> out, std::int64_t first,
                   std::int64_t width) {
  using S = Simd<T, D>;
  constexpr int kBlock = Vectors * S::kWidth;
  if (const std::int64_t blocks = (width - first) / kBlock; blocks > 0) {
    times_blocks<S, Vectors>(strip, x, out, first, blocks);
    first += blocks * kBlock;
  }
  if (first == width) return;
  if (width >= kBlock && 2 * (width - first) > kBlock) {
    times_blocks<S, Vectors>(strip, x, out, width - kBlock, 1);
  } else if constexpr (kBlock > 1) {
    using Narrower = std::conditional_t<(Vectors > 1), D, hn::Half<D>>;
    times_columns<T, Narrower, (Vectors + 1) / 2>(strip, x, out, first, width);
  }
}

template <class T>
void times_matrix(const Strip<T>& strip, Rows<const T> x, Rows<T> out, std::int64_t width) {
  times_columns<T, hn::ScalableTag<Real<T>>, 8>(strip, x, out, 0, width);
}

template <class T>
constexpr MatrixKernels<T> kKernels{times_matrix<T>, copy_columns};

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
