// From a run-time DType to a C++ type, and conversions between those types.
//
// Arrays are *stored* in eight arithmetic dtypes. Kernels *compute* in the six that are not 16-bit.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/complex.hpp"
#include "core/half.hpp"
#include "core/portability.hpp"
#include "warpfuse/arguments.hpp"
#include "warpfuse/dtype.hpp"

namespace warpfuse {

/// Carries a type into a generic lambda: `[&]<class T>(Tag<T>) { ... }`.
template <class T>
struct Tag {};

template <class T>
inline constexpr bool kIs16Bit = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;

/// What kernels compute in, given a Stored.
template <class Stored>
using Computed = std::conditional_t<kIs16Bit<Stored>, float, Stored>;

template <class T>
inline constexpr Kind kKindOf = kIsComplex<T>           ? Kind::complex
                                : std::is_integral_v<T> ? Kind::integer
                                                        : Kind::real;

template <class T>
inline constexpr DType kDTypeOf = dtype_of<T>();
template <>
inline constexpr DType kDTypeOf<Half> = DType::f16;
template <>
inline constexpr DType kDTypeOf<BFloat16> = DType::bf16;
template <>
inline constexpr DType kDTypeOf<Complex<float>> = DType::c64;
template <>
inline constexpr DType kDTypeOf<Complex<double>> = DType::c128;

/// Whether promotion can ever ask for a Stored to be read as a T. It prunes dead instantiations.
template <class Stored, class T>
inline constexpr bool kReadableAs = kKindOf<Stored> <= kKindOf<T> &&
                                    sizeof(Real<Stored>) <= sizeof(Real<T>) &&
                                    (std::is_integral_v<Stored> == std::is_integral_v<T> ||
                                     sizeof(Real<T>) == 8);

/// Whether a T can ever be written to a Stored.
template <class T, class Stored>
inline constexpr bool kWritableAs = kKindOf<T> == kKindOf<Stored> ||
                                    (std::is_integral_v<T> && std::is_same_v<Stored, double>);

/// Calls `f(Tag<T>{})` for the type that stores an arithmetic dtype.
WARPFUSE_EITHER_SIDE
template <class F>
WARPFUSE_SHARED void visit_stored(DType dtype, F&& f) {
  switch (dtype) {
    case DType::i32:
      return f(Tag<std::int32_t>{});
    case DType::i64:
      return f(Tag<std::int64_t>{});
    case DType::f16:
      return f(Tag<Half>{});
    case DType::bf16:
      return f(Tag<BFloat16>{});
    case DType::f32:
      return f(Tag<float>{});
    case DType::f64:
      return f(Tag<double>{});
    case DType::c64:
      return f(Tag<Complex<float>>{});
    case DType::c128:
      return f(Tag<Complex<double>>{});
    default:
      return;  // refused by the operator's checks
  }
}

/// The same for a real float.
template <class F>
void visit_float(DType dtype, const F& f) {
  visit_stored(dtype, [&]<class Stored>(Tag<Stored> tag) {
    if constexpr (kKindOf<Stored> == Kind::real) f(tag);
  });
}

/// The same for a real or complex dtype.
template <class F>
void visit_inexact(DType dtype, F&& f) {
  visit_stored(dtype, [&]<class Stored>(Tag<Stored> tag) {
    if constexpr (!std::is_integral_v<Stored>) f(tag);
  });
}

/// The same for a dtype that kernels compute in.
template <class F>
void visit_computed(DType dtype, F&& f) {
  visit_stored(dtype, [&]<class T>(Tag<T> tag) {
    if constexpr (!kIs16Bit<T>) f(tag);
  });
}

/// The same for a dtype that kernels sum in: integers always sum in 64 bits.
template <class F>
void visit_summed(DType dtype, F&& f) {
  visit_computed(dtype, [&]<class T>(Tag<T> tag) {
    if constexpr (!std::is_same_v<T, std::int32_t>) f(tag);
  });
}

template <class To, class From>
WARPFUSE_SHARED To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (kIs16Bit<From>) {
    return convert<To>(to_float(value));
  } else if constexpr (kIsComplex<From>) {
    return {static_cast<Real<To>>(value.re), static_cast<Real<To>>(value.im)};
  } else if constexpr (kIsComplex<To>) {
    return {static_cast<Real<To>>(value), 0};
  } else if constexpr (std::is_same_v<To, Half>) {
    return to_half(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return to_bfloat16(static_cast<float>(value));
  } else {
    return static_cast<To>(value);
  }
}

template <class T>
T scalar_as(const Scalar& scalar) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(scalar.integer);
  } else if constexpr (kIsComplex<T>) {
    return convert<T>(Complex<double>{scalar.re, scalar.im});
  } else {
    return static_cast<T>(scalar.re);
  }
}

}  // namespace warpfuse
