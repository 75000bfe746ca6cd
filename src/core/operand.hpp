#pragma once

#include <cstdint>

#include "core/complex.hpp"
#include "core/portability.hpp"
#include "warpfuse/view.hpp"

namespace warpfuse {

/// What a kernel keeps of a View. The geometry travels apart, in a Loop.
struct Operand {
  void* data = nullptr;
  DType dtype = DType::f32;
  bool conjugate = false;
  bool negated = false;

  template <class Stored>
  [[nodiscard]] WARPFUSE_SHARED Stored* as() const {
    return static_cast<Stored*>(data);
  }

  /// Turns what memory holds into the value it stands for, and back.
  template <class T>
  [[nodiscard]] WARPFUSE_SHARED T apply_signs(T value) const {
    if (conjugate) value = warpfuse::conjugate(value);
    return negated ? -value : value;
  }

  [[nodiscard]] Operand conjugated() const {
    return {data, dtype, kind_of(dtype) == Kind::complex && !conjugate, negated};
  }

  [[nodiscard]] Operand advanced(std::int64_t elements) const {
    return {static_cast<char*>(data) + elements * itemsize(dtype), dtype, conjugate, negated};
  }
};

inline Operand operand(const View& view) {
  return {view.data, view.dtype, view.conjugate && kind_of(view.dtype) == Kind::complex,
          view.negated};
}

inline Operand operand_if_given(const View* view) {
  return view != nullptr ? operand(*view) : Operand{};
}

}  // namespace warpfuse
