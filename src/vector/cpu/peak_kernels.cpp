// Peaks of dense blocks, in two passes. The first finds the block's top *score*, a cheap SIMD
// stand-in for the key, and most blocks end there. The second gives the few elements that score
// near the top to Peak::merge, so ties, NaNs and rounding are decided by the same code as on the
// GPU.
#include <algorithm>
#include <limits>

#include "vector/cpu/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "vector/cpu/peak_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd-inl.hpp"
#include "vector/cpu/row_peaks-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace warpfuse::cpu::HWY_NAMESPACE {

using vector::Largest;
using vector::LargestMagnitude;
using vector::Peak;
using vector::Smallest;

/// A score is the key itself, or its real part, or for a complex magnitude a rounded square.
template <class Order>
struct Score {
  using T = typename Order::Value;
  using Part = Real<T>;
  using S = Simd<T>;
  static constexpr bool kSmallest = std::is_same_v<Order, Smallest<T>>;
  static constexpr bool kMagnitude = std::is_same_v<Order, LargestMagnitude<T>>;
  static constexpr bool kRounded = kMagnitude && kIsComplex<T>;
  static constexpr Part kSlack = kRounded ? 8 * std::numeric_limits<Part>::epsilon() : 0;
  /// Outside these, rounded squares have lost too much to underflow or overflow.
  static constexpr Part kLeast =
      std::numeric_limits<Part>::min() / std::numeric_limits<Part>::epsilon();
  static constexpr Part kMost = std::numeric_limits<Part>::max() / 2;

  static HWY_INLINE auto of(typename S::Vec v) {
    if constexpr (kRounded) {
      const auto squares = v * v;
      return squares + S::swap_parts(squares);
    } else if constexpr (kMagnitude) {
      return hn::Abs(v);
    } else {
      if constexpr (kIsComplex<T>) v = hn::DupEven(v);
      return kSmallest ? hn::Neg(v) : v;
    }
  }

  /// The scores of four vectors, folded into one that holds their top. Any NaN reaches `poison`.
  static HWY_INLINE auto top_of_four(const T* x, typename S::Vec& poison) {
    const auto a = S::load(x);
    const auto b = S::load(x + S::kWidth);
    const auto c = S::load(x + 2 * S::kWidth);
    const auto d = S::load(x + 3 * S::kWidth);
    if constexpr (kRounded) {
      const auto low = sums_of_parts(a * a, b * b);
      const auto high = sums_of_parts(c * c, d * d);
      poison = poison + (low + high);
      return hn::Max(low, high);
    } else {
      poison = poison + ((a + b) + (c + d));
      if constexpr (kMagnitude) return hn::Max(hn::Max(of(a), of(b)), hn::Max(of(c), of(d)));
      if constexpr (kSmallest) return of(hn::Min(hn::Min(a, b), hn::Min(c, d)));
      return of(hn::Max(hn::Max(a, b), hn::Max(c, d)));
    }
  }

  /// re + im of a's elements in the even lanes, and of b's in the odd ones.
  static HWY_INLINE auto sums_of_parts(typename S::Vec a, typename S::Vec b) {
    return hn::OddEven(b, a) + S::swap_parts(hn::OddEven(a, b));
  }

  static double of_key(typename Order::Key key) {
    if constexpr (kIsComplex<typename Order::Key>) {
      return key.re;
    } else {
      return kRounded && sizeof(Part) == 8 ? key * key : key;
    }
  }
};

/// The top score of whole vectors, or NaN if there may be a NaN among them.
template <class Order, class T>
HWY_INLINE Real<T> top_score(const T* x, std::int64_t count) {
  using S = Simd<T>;
  using Scores = Score<Order>;
  auto top = hn::Set(S::kTag, vector::lowest<Real<T>>());
  auto poisoned = S::zero();  // any NaN survives in a sum
  std::int64_t i = 0;
  for (; i + 4 * S::kWidth <= count; i += 4 * S::kWidth) {
    top = hn::Max(top, Scores::top_of_four(x + i, poisoned));
  }
  for (; i < count; i += S::kWidth) {
    top = hn::Max(top, Scores::of(S::load(x + i)));
    poisoned = poisoned + S::load(x + i);
  }
  if (!hn::AllFalse(S::kTag, hn::IsNaN(poisoned))) return std::numeric_limits<Real<T>>::quiet_NaN();
  return hn::GetLane(hn::MaxOfLanes(S::kTag, top));
}

/// Calls `consider(i)` for every element that might beat or tie `best`.
template <class Order, class T, class Consider>
HWY_INLINE void screen_floats(const T* x, std::int64_t count, typename Order::Key best,
                              const Consider& consider) {
  using S = Simd<T>;
  using Scores = Score<Order>;
  const std::int64_t whole = count - count % S::kWidth;
  for (std::int64_t i = whole; i < count; ++i) consider(i);

  const Real<T> top = top_score<Order>(x, whole);
  const Real<T> ceiling =
      Scores::kRounded ? std::max(top, Scores::kLeast) * (1 + Scores::kSlack) : top;
  if (ceiling < Scores::of_key(best)) return;
  if (is_nan(top) || (Scores::kRounded && (top < Scores::kLeast || top > Scores::kMost))) {
    for (std::int64_t i = 0; i < whole; ++i) consider(i);
    return;
  }
  const auto near_top = hn::Set(S::kTag, top * (1 - Scores::kSlack));
  for (std::int64_t i = 0; i < whole; i += S::kWidth) {
    auto unused = S::zero();
    while (i + 4 * S::kWidth < whole &&
           hn::AllFalse(S::kTag, hn::Ge(Scores::top_of_four(x + i, unused), near_top))) {
      i += 4 * S::kWidth;
    }
    const auto hits = hn::Ge(Scores::of(S::load(x + i)), near_top);
    if (hn::AllFalse(S::kTag, hits)) continue;
    if constexpr (!kIsComplex<T>) return consider(i + hn::FindFirstTrue(S::kTag, hits));
    for (std::int64_t lane = 0; lane < S::kWidth; ++lane) consider(i + lane);
  }
}

template <class Order, class T, class Consider>
HWY_INLINE void screen_integers(const T* x, std::int64_t count, typename Order::Key best,
                                const Consider& consider) {
  auto top = Order::key(Order::worst());
  for (std::int64_t i = 0; i < count; ++i) top = std::max(top, Order::key(x[i]));
  if (top < best) return;
  std::int64_t first = 0;
  while (first + 1 < count && Order::key(x[first]) != top) ++first;
  consider(first);
}

template <class Order, class T>
void along(const T* x, std::int64_t count, std::int64_t first, std::int64_t step,
           Peak<Order>& peak_in_out) {
  Peak<Order> peak = peak_in_out;
  const auto consider = [&](std::int64_t i) { peak.merge({Order::key(x[i]), first + i * step}); };
  if constexpr (std::is_integral_v<T>) {
    screen_integers<Order>(x, count, peak.key, consider);
  } else {
    screen_floats<Order>(x, count, peak.key, consider);
  }
  peak_in_out = peak;
}

template <class Order, class T, class Key, class Place>
void across(Rows<const T> x, std::int64_t first, std::int64_t lines, std::int64_t count,
            Key* HWY_RESTRICT keys, Place* HWY_RESTRICT places) {
  for (std::int64_t line = 0; line < lines; ++line) {
    const auto place = static_cast<Place>(first + line);
    for (std::int64_t i = 0; i < count; ++i) {
      const Key key = Order::key(x[line][i]);
      const bool wins = vector::beats(key, keys[i]);
      keys[i] = wins ? key : keys[i];
      places[i] = wins ? place : places[i];
    }
  }
}

template <class Order>
constexpr OrderKernels<Order> kKernels = [] {
  OrderKernels<Order> kernels{along<Order>, across<Order>, nullptr};
  if constexpr (!kIsComplex<typename Order::Key>) kernels.rows = peaks_of_rows<Order>;
  return kernels;
}();

PerType<PeakKernels> peak_table() {
  return make_table<PeakKernels>([]<class T>(Tag<T>) {
    return PeakKernels<T>{kKernels<Smallest<T>>, kKernels<Largest<T>>,
                          kKernels<LargestMagnitude<T>>};
  });
}

}  // namespace warpfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warpfuse::cpu {
WARPFUSE_DISPATCH_TABLE(peak_kernels, peak_table)
}  // namespace warpfuse::cpu
#endif
