// A complex number for both back ends, and helpers that treat reals and complexes alike.
//
// std::complex is not usable in kernels, and its product calls a slow routine to recover
// infinities.
#pragma once

#include <cmath>
#include <type_traits>

#include "core/portability.hpp"

namespace warpfuse {

template <class T>
struct Complex {
  T re;
  T im;
};

template <class T>
struct PartOf {
  using Type = T;
};
template <class T>
struct PartOf<Complex<T>> {
  using Type = T;
};

/// The type of T's real part.
template <class T>
using Real = typename PartOf<T>::Type;

template <class T>
inline constexpr bool kIsComplex = !std::is_same_v<T, Real<T>>;

template <class T>
WARPFUSE_SHARED Complex<T> operator+(Complex<T> a, Complex<T> b) {
  return {a.re + b.re, a.im + b.im};
}

template <class T>
WARPFUSE_SHARED Complex<T> operator-(Complex<T> a) {
  return {-a.re, -a.im};
}

template <class T>
WARPFUSE_SHARED Complex<T> operator*(Complex<T> a, Complex<T> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

template <class T>
WARPFUSE_SHARED Complex<T> operator/(Complex<T> a, T b) {
  return {a.re / b, a.im / b};
}

/// Smith's method: dividing through by b's larger part keeps |b|² from overflowing.
template <class T>
WARPFUSE_SHARED Complex<T> operator/(Complex<T> a, Complex<T> b) {
  if (std::abs(b.re) < std::abs(b.im)) {
    a = {a.im, -a.re};
    b = {b.im, -b.re};
  }
  const T ratio = b.im == 0 ? T{0} : b.im / b.re;
  return Complex<T>{a.re + a.im * ratio, a.im - a.re * ratio} / (b.re + b.im * ratio);
}

template <class T>
WARPFUSE_SHARED T conjugate(T value) {
  if constexpr (kIsComplex<T>) value.im = -value.im;
  return value;
}

template <class T>
WARPFUSE_SHARED Real<T> squared_magnitude(T value) {
  if constexpr (kIsComplex<T>) {
    return value.re * value.re + value.im * value.im;
  } else {
    return value * value;
  }
}

/// value / |value|, or 0 at 0.
template <class T>
WARPFUSE_SHARED T sign_of(T value) {
  if constexpr (kIsComplex<T>) {
    if (value.re == 0 && value.im == 0) return value;
    // Scaling by the larger part keeps the squares in range.
    value = value / std::fmax(std::abs(value.re), std::abs(value.im));
    return value / std::sqrt(squared_magnitude(value));
  } else {
    return value > 0 ? T{1} : value < 0 ? T{-1} : value;
  }
}

template <class T>
WARPFUSE_SHARED bool is_nan(T value) {
  if constexpr (kIsComplex<T>) {
    return is_nan(value.re) | is_nan(value.im);
  } else {
    return value != value;  // NOLINT(misc-redundant-expression)
  }
}

}  // namespace warpfuse
