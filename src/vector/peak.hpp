// What "the peak" means, for both back ends.
//
// An order maps each value to a key, and the peak is the first element with the largest key.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "core/complex.hpp"

namespace warpfuse::vector {

/// Strictly larger, where NaN is the largest of all and complex numbers compare as in NumPy.
/// Here and below, & and | keep branches out of the kernels' inner loops.
template <class Key>
WARPFUSE_SHARED bool beats(Key a, Key b) {
  if constexpr (kIsComplex<Key>) {
    return (is_nan(a) | (a.re > b.re) | ((a.re == b.re) & (a.im > b.im))) & !is_nan(b);
  } else {
    return !(a <= b) & !is_nan(b);
  }
}

template <class T>
WARPFUSE_SHARED T lowest() {
  if constexpr (kIsComplex<T>) {
    return {lowest<Real<T>>(), lowest<Real<T>>()};
  } else if constexpr (std::is_integral_v<T>) {
    return std::numeric_limits<T>::min();
  } else {
    return -std::numeric_limits<T>::infinity();
  }
}

template <class T>
struct Largest {
  using Value = T;
  using Key = T;

  static WARPFUSE_SHARED Key key(T value) { return value; }
  static WARPFUSE_SHARED T result(Key key) { return key; }
  /// A value that beats no other.
  static WARPFUSE_SHARED T worst() { return lowest<T>(); }
};

template <class T>
struct Smallest {
  using Value = T;
  using Key = T;

  static WARPFUSE_SHARED Key key(T value) {
    if constexpr (std::is_integral_v<T>) {
      return ~value;  // reverses the order, and unlike negation cannot overflow
    } else {
      return -value;
    }
  }
  static WARPFUSE_SHARED T result(Key reversed) { return key(reversed); }
  static WARPFUSE_SHARED T worst() { return key(lowest<T>()); }
};

/// Such a number's magnitude is infinite even if its other part is NaN.
template <class T>
WARPFUSE_SHARED bool has_infinite_part(Complex<T> value) {
  constexpr T kInfinity = std::numeric_limits<T>::infinity();
  return (std::abs(value.re) == kInfinity) | (std::abs(value.im) == kInfinity);
}

/// |value|², which for floats a double holds with one rounding and no overflow.
WARPFUSE_SHARED double magnitude_key(Complex<float> value) {
  const double squared = squared_magnitude(Complex<double>{value.re, value.im});
  return has_infinite_part(value) ? HUGE_VAL : squared;
}

/// |value|, scaled on the way so that the squares stay in range.
WARPFUSE_SHARED double magnitude_key(Complex<double> value) {
  const double re = std::abs(value.re);
  const double im = std::abs(value.im);
  // Sorting the parts makes (a, b) and (b, a) round alike.
  const double large = re > im ? re : im;
  const double small = re > im ? im : re;
  const bool huge = large > 0x1p500;
  const bool tiny = large < 0x1p-500;
  const double scale = huge ? 0x1p-600 : tiny ? 0x1p600 : 1;
  const double unscale = huge ? 0x1p600 : tiny ? 0x1p-600 : 1;
  const double scaled =
      std::sqrt(std::fma(large * scale, large * scale, (small * scale) * (small * scale)));
  return has_infinite_part(value) ? HUGE_VAL : scaled * unscale;
}

template <class T>
WARPFUSE_SHARED auto magnitude_key(T value) {
  if constexpr (std::is_integral_v<T>) {
    const auto bits = static_cast<std::make_unsigned_t<T>>(value);
    return value < 0 ? ~bits + 1 : bits;
  } else {
    return std::abs(value);
  }
}

template <class T>
struct LargestMagnitude {
  using Value = T;
  using Key = decltype(magnitude_key(T{}));

  static WARPFUSE_SHARED Key key(T value) { return magnitude_key(value); }
  static WARPFUSE_SHARED Key result(Key key) {
    if constexpr (std::is_same_v<T, Complex<float>>) {
      return std::sqrt(key);
    } else {
      return key;
    }
  }
  static WARPFUSE_SHARED T worst() { return T{}; }
};

/// The best element seen so far.
template <class Order>
struct Peak {
  typename Order::Key key;
  std::int64_t index;

  static WARPFUSE_SHARED Peak none() {
    return {Order::key(Order::worst()), std::numeric_limits<std::int64_t>::max()};
  }

  [[nodiscard]] WARPFUSE_SHARED auto value() const { return Order::result(key); }

  WARPFUSE_SHARED void merge(const Peak& other) {
    const bool wins = beats(other.key, key) | ((other.index < index) & !beats(key, other.key));
    key = wins ? other.key : key;
    index = wins ? other.index : index;
  }
};

}  // namespace warpfuse::vector
