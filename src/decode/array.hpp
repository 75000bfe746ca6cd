// The family's arrays have a fixed number of axes, and most are read an element at a time.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/element_access.hpp"
#include "core/float8.hpp"
#include "core/loop.hpp"
#include "core/raw_element.hpp"

namespace warpfuse::decode {

/// An absent array has no data. A broadcast axis has stride 0.
template <int Rank>
struct Array : Operand {
  std::int64_t strides[Rank]{};

  [[nodiscard]] WARPFUSE_SHARED bool given() const { return data != nullptr; }

  /// In elements. Indices that are left out are 0. None is negative, which saves a GPU some work.
  template <class... Index>
  [[nodiscard]] WARPFUSE_SHARED std::int64_t offset(Index... index) const {
    static_assert(sizeof...(Index) <= Rank);
    std::int64_t total = 0;
    int axis = 0;
    ((total +=
      static_cast<std::int64_t>(static_cast<std::make_unsigned_t<Index>>(index)) * strides[axis++]),
     ...);
    return total;
  }
};

/// `view`, broadcast to `Rank` axes. A null view gives an absent array.
template <int Rank>
Array<Rank> array_of(const View* view) {
  if (view == nullptr) return {};
  Array<Rank> array{operand(*view)};
  for (int axis = 0; axis < Rank; ++axis) array.strides[axis] = broadcast_stride(*view, Rank, axis);
  return array;
}

/// Calls `f(Tag<Stored>{})` for f16, bf16, f32 or f64.
WARPFUSE_EITHER_SIDE
template <class F>
WARPFUSE_SHARED void visit_real(DType dtype, const F& f) {
  if (dtype == DType::f32) return f(Tag<float>{});
  if (dtype == DType::bf16) return f(Tag<BFloat16>{});
  if (dtype == DType::f16) return f(Tag<Half>{});
  f(Tag<double>{});
}

/// Calls `f(Tag<Stored>{})` for a dtype that a cache may have.
WARPFUSE_EITHER_SIDE
template <class F>
WARPFUSE_SHARED void visit_cached(DType dtype, const F& f) {
  if (dtype == DType::bf16) return f(Tag<BFloat16>{});
  if (dtype == DType::f16) return f(Tag<Half>{});
  if (dtype == DType::f32) return f(Tag<float>{});
  if (dtype == DType::f8e4m3) return f(Tag<Float8>{});
  f(Tag<std::int8_t>{});
}

WARPFUSE_SHARED float read_real(const Operand& array, std::int64_t offset) {
  float value = 0;
  visit_real(array.dtype, [&]<class Stored>(Tag<Stored>) {
    value = convert<float>(array.as<Stored>()[offset]);
  });
  return array.apply_signs(value);
}

/// Of an i32 or i64 array.
WARPFUSE_SHARED std::int64_t read_integer(const Operand& array, std::int64_t offset) {
  return array.dtype == DType::i32 ? array.as<std::int32_t>()[offset]
                                   : array.as<std::int64_t>()[offset];
}

/// The nearest value that f16, bf16 or f32 holds.
WARPFUSE_SHARED float rounded_to(DType dtype, float value) {
  if (dtype == DType::bf16) return to_float(to_bfloat16(value));
  return dtype == DType::f16 ? to_float(to_half(value)) : value;
}

}  // namespace warpfuse::decode
