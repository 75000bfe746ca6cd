// Multiplies a strip by a vector or by a matrix.
#include <algorithm>
#include <array>

#include "sparse/cpu/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "sparse/cpu/product_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace warpfuse::cpu::sparse::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using cpu::HWY_NAMESPACE::Simd;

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

/// x is read in one loop over the whole strip. With no row's end to mispredict, the processor keeps
/// as many cache misses in flight as it can.
template <class T>
void times_vector(const Strip<T>& strip, Rows<const T> x, Rows<T> out) {
  using S = Simd<T>;
  constexpr int kStep = 2 * S::kWidth;
  using Bits = hwy::MakeUnsigned<Real<T>>;
  static constexpr auto kMasks = [] {
    std::array<Bits, 4 * S::kLanes> masks{};
    std::fill_n(masks.begin(), 2 * S::kLanes, ~Bits{0});
    return masks;
  }();

  alignas(64) std::array<T, Strip<T>::kMostEntries + kStep> terms;
  const int count = strip.count();
  const T* HWY_RESTRICT values = strip.values;
  const std::uint32_t* HWY_RESTRICT columns = strip.columns;
  if (x.pitch == 1) {
    for (int e = 0; e < count; ++e) terms[e] = values[e] * x.data[columns[e]];
  } else {
    for (int e = 0; e < count; ++e) terms[e] = values[e] * *x[columns[e]];
  }
  std::fill_n(&terms[count], kStep, T{});

  // A row's last two vectors are masked, so short rows of any length take the same branches.
  const hn::RebindToUnsigned<decltype(S::kTag)> bits;
  for (std::int64_t row = 0, e = 0; row < strip.rows; ++row) {
    const std::int64_t end = strip.ends[row];
    auto sum = S::zero();
    for (; e + kStep < end; e += kStep) sum += S::load(&terms[e]) + S::load(&terms[e + S::kWidth]);
    const Bits* masks = &kMasks[(kStep - (end - e)) * S::kParts];
    const auto masked = [&](int vector) {
      return hn::And(S::load(&terms[e + vector * S::kWidth]),
                     hn::BitCast(S::kTag, hn::LoadU(bits, masks + vector * S::kLanes)));
    };
    *out[row] = S::total(sum + (masked(0) + masked(1)));
    e = end;
  }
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
  constexpr int kLine = 64 / sizeof(T);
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
  } else if constexpr (Vectors > 1) {
    times_columns<T, D, Vectors / 2>(strip, x, out, first, width);
  } else if constexpr (S::kWidth > 1) {
    times_columns<T, hn::Half<D>, 1>(strip, x, out, first, width);
  }
}

template <class T>
void times_matrix(const Strip<T>& strip, Rows<const T> x, Rows<T> out, std::int64_t width) {
  times_columns<T, hn::ScalableTag<Real<T>>, 8>(strip, x, out, 0, width);
}

template <class T>
constexpr ProductKernels<T> kKernels{times_vector<T>, times_matrix<T>, copy_columns};

}  // namespace

PerInexact<ProductKernels> product_table() {
  return {kKernels<float>, kKernels<double>, kKernels<Complex<float>>, kKernels<Complex<double>>};
}

}  // namespace warpfuse::cpu::sparse::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warpfuse::cpu::sparse {
WARPFUSE_DISPATCH_TABLE(product_kernels, product_table)
}  // namespace warpfuse::cpu::sparse
#endif
