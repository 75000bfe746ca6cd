// Multiplies rows by a vector. One pass decodes, checks, gathers and adds, so that the waits for
// the matrix and for x overlap: out of cache, separate passes took 1.2 to 1.5 times as long.
#include <algorithm>
#include <array>

#include "cpu/cache.hpp"
#include "sparse/cpu/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "sparse/cpu/vector_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace warpfuse::cpu::sparse::HWY_NAMESPACE {
namespace {

using namespace cpu::HWY_NAMESPACE;
using sparse_family::clamped;
using sparse_family::in_range;
using sparse_family::Window;

/// By plain loads, which on many processors beat the gather instructions.
template <class T, class D, class Index>
HWY_INLINE hn::Vec<D> gather(const T* x, const Index* columns) {
  using S = Simd<T, D>;
  if constexpr (S::kWidth == 1) {
    return S::load(x + columns[0]);
  } else {
    return hn::Combine(D(), gather<T, hn::Half<D>>(x, columns + S::kWidth / 2),
                       gather<T, hn::Half<D>>(x, columns));
  }
}

/// Groups of eight entries were no faster than those of four.
template <class T>
using Group = hn::CappedTag<Real<T>, VectorProduct<T>::kOverrun * Simd<T>::kParts>;

/// A row's last group runs on into the next row, and is masked: a row then has one branch to
/// mispredict.
template <class T, class S = Simd<T, Group<T>>>
HWY_INLINE auto keep_first(std::int64_t count, typename S::Vec terms) {
  using Bits = hwy::MakeUnsigned<Real<T>>;
  static constexpr auto kMasks = [] {
    std::array<Bits, 2 * S::kLanes> masks{};
    std::fill_n(masks.begin(), S::kLanes, ~Bits{0});
    return masks;
  }();
  const auto mask =
      hn::LoadU(hn::RebindToUnsigned<Group<T>>(), &kMasks[(S::kWidth - count) * S::kParts]);
  return hn::And(terms, hn::BitCast(S::kTag, mask));
}

template <class T, class S = Simd<T, Group<T>>>
HWY_INLINE auto group_terms(const T* values, const T* x, const auto* columns) {
  return S::multiply(S::load(values), gather<T, Group<T>>(x, columns), S::cross_signs(false));
}

/// With `Slides`, columns are 16 bits of a window that lies wholly inside x, and need no check.
template <class T, class Index, bool Slides = false, bool PrefetchesX = false>
HWY_NOINLINE std::int64_t multiply_rows(const VectorProduct<T> product, Rows<T> out) {
  using S = Simd<T, Group<T>>;
  constexpr int kGroupsInLine = std::max<int>(kCacheLine / sizeof(typename S::Vec), 1);

  // A window that overhangs x still holds its columns when it is moved inside.
  const std::int64_t x_first =
      Slides ? clamped(product.window_start, 0, product.x_rows - Window::kColumns) : 0;
  const T* x = product.x + x_first;
  const std::uint64_t x_rows = product.x_rows;
  const Index* columns = product.columns.template as<Index>();

  std::array<std::uint64_t, S::kWidth> group;
  const auto decode = [&](std::int64_t e) {
    if constexpr (PrefetchesX) {
      const Index* ahead = columns + std::min(e + kPlacesAhead, product.end_entry);
      for (int i = 0; i < S::kWidth; ++i) __builtin_prefetch(x + ahead[i]);
    }
    for (int i = 0; i < S::kWidth; ++i) {
      group[i] = static_cast<Index>(columns[e + i] - x_first);
      if (!Slides && HWY_UNLIKELY(group[i] >= x_rows)) return false;
    }
    return true;
  };
  const auto terms = [&](std::int64_t e) {
    return group_terms(product.values + e, x, group.data());
  };

  for (std::int64_t row = 0, e = product.first_entry; row < product.rows; ++row) {
    const std::int64_t end = product.starts[row + 1];
    if (end > product.end_entry || !in_range(end - e, product.kLongestRow + 1)) {
      return row;
    }
    auto sum = S::zero();
    const std::int64_t last = end - S::kWidth;
    do {
      __builtin_prefetch(product.values + e + kEntriesAhead);
      __builtin_prefetch(columns + e + kEntriesAhead);
      for (int i = 0; i < kGroupsInLine && e < last; ++i, e += S::kWidth) {
        if (!decode(e)) return row;
        sum += terms(e);
      }
    } while (e < last);
    if (!decode(e)) return row;
    *out[row] = S::total(sum + keep_first<T>(end - e, terms(e)));
    e = end;
  }
  return product.rows;
}

/// The same sums for a matrix in cache, which waits for nothing and so is bound by its
/// instructions.
template <class T>
HWY_NOINLINE std::int64_t multiply_checked_rows(const VectorProduct<T> product, T* out) {
  using S = Simd<T, Group<T>>;
  const auto* ends = product.starts.template as<std::int32_t>() + 1;
  const auto* columns = product.columns.template as<std::uint16_t>();
  for (std::int64_t row = 0, e = product.first_entry; row < product.rows; ++row) {
    const std::int64_t end = ends[row];
    if (HWY_UNLIKELY(end > product.end_entry || !in_range(end - e, product.kLongestRow + 1))) {
      return row;
    }
    auto sum = S::zero();
    for (; e < end - S::kWidth; e += S::kWidth) {
      sum += group_terms(product.values + e, product.x, columns + e);
    }
    out[row] = S::total(
        sum + keep_first<T>(end - e, group_terms(product.values + e, product.x, columns + e)));
    e = end;
  }
  return product.rows;
}

template <class T>
std::int64_t times_vector(const VectorProduct<T>& product, Rows<T> out) {
  if (product.columns_are_checked && product.starts.width == 4 && product.starts.stride == 1 &&
      out.pitch == 1) {
    return multiply_checked_rows(product, out.data);
  }
  if (product.columns.width == 2 && product.x_rows >= Window::kColumns) {
    return multiply_rows<T, std::uint16_t, true>(product, out);
  }
  if (product.columns.width == 2) return multiply_rows<T, std::uint16_t>(product, out);
  if (product.columns.width == 4 && product.x_rows > kCachedVectorBytes / std::int64_t{sizeof(T)}) {
    return multiply_rows<T, std::int32_t, false, true>(product, out);
  }
  if (product.columns.width == 4) return multiply_rows<T, std::int32_t>(product, out);
  return multiply_rows<T, std::int64_t>(product, out);
}

}  // namespace

PerInexact<TimesVector> vector_table() {
  return {times_vector<float>, times_vector<double>, times_vector<Complex<float>>,
          times_vector<Complex<double>>};
}

}  // namespace warpfuse::cpu::sparse::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warpfuse::cpu::sparse {
WARPFUSE_DISPATCH_TABLE(vector_kernels, vector_table)
}  // namespace warpfuse::cpu::sparse
#endif
