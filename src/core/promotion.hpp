// NumPy's dtype rules, over the arithmetic dtypes.
#pragma once

#include <initializer_list>

#include "warpfuse/dtype.hpp"

namespace warpfuse {

inline constexpr std::initializer_list<DType> kArithmeticDTypes = {
    DType::f16, DType::bf16, DType::f32, DType::f64,
    DType::c64, DType::c128, DType::i32, DType::i64};

constexpr DType real_dtype(DType dtype) {
  if (dtype == DType::c64) return DType::f32;
  return dtype == DType::c128 ? DType::f64 : dtype;
}

/// The dtype that kernels compute in.
constexpr DType compute_dtype(DType dtype) {
  return dtype == DType::f16 || dtype == DType::bf16 ? DType::f32 : dtype;
}

/// The dtype of a sum.
constexpr DType sum_dtype(DType dtype) { return dtype == DType::i32 ? DType::i64 : dtype; }

/// The widest dtype of the same kind.
constexpr DType wide_dtype(DType dtype) {
  if (kind_of(dtype) == Kind::complex) return DType::c128;
  return kind_of(dtype) == Kind::real ? DType::f64 : DType::i64;
}

/// The 32-bit counterpart of a 64-bit dtype; any other is unchanged.
constexpr DType narrow_dtype(DType dtype) {
  if (dtype == DType::i64) return DType::i32;
  if (dtype == DType::f64) return DType::f32;
  return dtype == DType::c128 ? DType::c64 : dtype;
}

constexpr DType promote(DType a, DType b) {
  if (a == b) return a;
  const auto needs_64_bits = [](DType dtype) {
    return kind_of(dtype) == Kind::integer || real_dtype(dtype) == DType::f64;
  };
  const DType wide = wide_dtype(kind_of(a) > kind_of(b) ? a : b);
  return needs_64_bits(a) || needs_64_bits(b) ? wide : narrow_dtype(wide);
}

}  // namespace warpfuse
