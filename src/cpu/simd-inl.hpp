// SIMD over real and complex floats alike. Complex numbers stay interleaved, as in memory.
//
// Included once for each Highway target, hence the toggled guard.
#if defined(WARPFUSE_CPU_SIMD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef WARPFUSE_CPU_SIMD_INL
#undef WARPFUSE_CPU_SIMD_INL
#else
#define WARPFUSE_CPU_SIMD_INL
#endif

#include <hwy/highway.h>

#include "core/complex.hpp"

HWY_BEFORE_NAMESPACE();
namespace warpfuse::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr int kVectorRegisters = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 16 : 32;
/// Vectors that a kernel keeps its sums in, which leaves it as many for the terms.
inline constexpr int kSumRegisters = kVectorRegisters / 2;

/// Vectors of T, of the target's full width unless D says otherwise.
template <class T, class D = hn::ScalableTag<Real<T>>>
struct Simd {
  using Part = Real<T>;
  using Vec = hn::Vec<D>;
  static constexpr D kTag{};
  static constexpr int kParts = kIsComplex<T> ? 2 : 1;
  static constexpr int kLanes = static_cast<int>(hn::MaxLanes(D{}));
  /// Elements of T in a vector.
  static constexpr int kWidth = kLanes / kParts;

  static HWY_INLINE Vec zero() { return hn::Zero(kTag); }
  static HWY_INLINE Vec load(const T* from) {
    return hn::LoadU(kTag, reinterpret_cast<const Part*>(from));
  }
  static HWY_INLINE void store(Vec v, T* to) { hn::StoreU(v, kTag, reinterpret_cast<Part*>(to)); }

  static HWY_INLINE Vec splat(T value) {
    if constexpr (kIsComplex<T>) {
      return hn::OddEven(hn::Set(kTag, value.im), hn::Set(kTag, value.re));
    } else {
      return hn::Set(kTag, value);
    }
  }

  /// kWidth reals, each lined up with all the parts of one element.
  static HWY_INLINE Vec load_reals(const Part* from) {
    if constexpr (kIsComplex<T>) {
      const hn::RebindToUnsigned<D> indices;
      const auto twice_each = hn::IndicesFromVec(kTag, hn::ShiftRight<1>(hn::Iota(indices, 0)));
      return hn::TableLookupLanes(hn::ZeroExtendVector(kTag, hn::LoadU(hn::Half<D>(), from)),
                                  twice_each);
    } else {
      return load(from);
    }
  }

  static HWY_INLINE Vec swap_parts(Vec v) { return hn::Reverse2(kTag, v); }

  /// What `multiply` needs to know to conjugate its first factor, or not.
  static HWY_INLINE Vec cross_signs(bool conjugate_x) {
    if constexpr (kIsComplex<T>) {
      const Part sign = conjugate_x ? 1 : -1;
      return hn::OddEven(hn::Set(kTag, -sign), hn::Set(kTag, sign));
    } else {
      return zero();
    }
  }

  static HWY_INLINE Vec multiply(Vec x, Vec y, Vec signs) {
    if constexpr (kIsComplex<T>) {
      return hn::MulAdd(hn::Mul(hn::DupOdd(x), swap_parts(y)), signs, hn::Mul(hn::DupEven(x), y));
    } else {
      return hn::Mul(x, y);
    }
  }

  static HWY_INLINE T first(Vec v) {
    if constexpr (kIsComplex<T>) {
      return {hn::GetLane(v), hn::GetLane(swap_parts(v))};
    } else {
      return hn::GetLane(v);
    }
  }

  /// Adds a vector's elements pairwise.
  static HWY_INLINE T total(Vec v) {
    if constexpr (kWidth == 1) {
      return first(v);
    } else {
      const hn::Half<D> half;
      return Simd<T, hn::Half<D>>::total(hn::Add(hn::LowerHalf(half, v), hn::UpperHalf(half, v)));
    }
  }
};

/// Adds `term` to `sum`, and gives what rounding lost (Knuth's two-sum). That is NaN only once the
/// sum is not finite.
template <class Vec>
HWY_INLINE Vec add_and_find_error(Vec& sum, Vec term) {
  const Vec rounded = sum + term;
  const Vec term_kept = rounded - sum;
  const Vec error = (sum - (rounded - term_kept)) + (term - term_kept);
  sum = rounded;
  return error;
}

/// vector_at(first) + vector_at(first + step) + ..., `Vectors` of them, added as a balanced tree.
template <int Vectors, class VectorAt>
HWY_INLINE auto tree_sum(const VectorAt& vector_at, std::int64_t first, std::int64_t step) {
  if constexpr (Vectors == 1) {
    return vector_at(first);
  } else {
    // Two statements, so that loads go up through memory as the prefetcher expects.
    const auto low = tree_sum<Vectors / 2>(vector_at, first, step);
    return low + tree_sum<Vectors / 2>(vector_at, first + Vectors / 2 * step, step);
  }
}

}  // namespace warpfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
