#pragma once

#include <array>
#include <bit>
#include <complex>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

namespace warpfuse {

enum class DType : std::uint8_t {
  boolean,
  u8,
  u16,
  u32,
  u64,
  i8,
  i16,
  i32,
  i64,
  f16,
  bf16,
  f32,
  f64,
  c64,
  c128,
  f8e4m3  ///< for KV caches
};

/// In promotion order: a value converts to its own kind or a later one.
enum class Kind : std::uint8_t { boolean, integer, real, complex };

struct DTypeInfo {
  DType dtype;
  std::string_view name;  ///< as NumPy spells it
  Kind kind;
  int itemsize;
};

inline constexpr std::array<DTypeInfo, 16> kDTypes{{
    {DType::boolean, "bool", Kind::boolean, 1},
    {DType::u8, "uint8", Kind::integer, 1},
    {DType::u16, "uint16", Kind::integer, 2},
    {DType::u32, "uint32", Kind::integer, 4},
    {DType::u64, "uint64", Kind::integer, 8},
    {DType::i8, "int8", Kind::integer, 1},
    {DType::i16, "int16", Kind::integer, 2},
    {DType::i32, "int32", Kind::integer, 4},
    {DType::i64, "int64", Kind::integer, 8},
    {DType::f16, "float16", Kind::real, 2},
    {DType::bf16, "bfloat16", Kind::real, 2},
    {DType::f32, "float32", Kind::real, 4},
    {DType::f64, "float64", Kind::real, 8},
    {DType::c64, "complex64", Kind::complex, 8},
    {DType::c128, "complex128", Kind::complex, 16},
    {DType::f8e4m3, "float8_e4m3fn", Kind::real, 1},
}};

constexpr std::string_view name_of(DType dtype) { return kDTypes[static_cast<int>(dtype)].name; }
constexpr Kind kind_of(DType dtype) { return kDTypes[static_cast<int>(dtype)].kind; }
constexpr int itemsize(DType dtype) { return kDTypes[static_cast<int>(dtype)].itemsize; }

constexpr std::optional<DType> dtype_named(std::string_view name) {
  for (const DTypeInfo& info : kDTypes) {
    if (info.name == name) return info.dtype;
  }
  return std::nullopt;
}

/// The dtype of a standard C++ type. The narrow floats have none: name their DType instead.
template <class T>
constexpr DType dtype_of() {
  constexpr bool kComplex =
      std::is_same_v<T, std::complex<float>> || std::is_same_v<T, std::complex<double>>;
  static_assert(kComplex || (std::is_arithmetic_v<T> && sizeof(T) <= 8), "this type has no DType");
  if constexpr (kComplex) {
    return sizeof(T) == 8 ? DType::c64 : DType::c128;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? DType::f32 : DType::f64;
  } else if constexpr (std::is_same_v<T, bool>) {
    return DType::boolean;
  } else {
    const DType smallest = std::is_signed_v<T> ? DType::i8 : DType::u8;
    return static_cast<DType>(static_cast<int>(smallest) + std::countr_zero(sizeof(T)));
  }
}

}  // namespace warpfuse
