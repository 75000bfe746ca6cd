// Moves operands of any dtype, strides and signs to and from the form that kernels take.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "core/promotion.hpp"
#include "sparse/cpu/kernels.hpp"
#include "sparse/cpu/tasks.hpp"

namespace warpfuse::cpu::sparse {

/// The same matrix, from `offset` elements on.
inline Dense moved(Dense dense, std::int64_t offset) {
  dense.data = dense.as<char>() + offset * itemsize(dense.dtype);
  return dense;
}

inline Dense as_column(const Values& values) { return {values, values.stride, 1}; }

/// What a product is computed in. It may be wider than a result that the context narrows.
inline DType product_dtype(const Operand& a, const Operand& b) {
  return compute_dtype(promote(a.dtype, b.dtype));
}

inline bool has_signs(const Operand& operand) { return operand.conjugate || operand.negated; }

/// Whether kernels that compute in `dtype` can take the rows where they lie, signs aside.
inline bool has_dense_rows(const Dense& dense, DType dtype, std::int64_t width) {
  return dense.dtype == dtype && (dense.column_stride == 1 || width == 1);
}

/// The stride along a matrix's rows, or down its only column.
inline std::int64_t run_stride(const Dense& dense, std::int64_t width) {
  return width == 1 ? dense.row_stride : dense.column_stride;
}

/// Rows that cross between a dense tile and a column-major matrix together.
inline constexpr std::int64_t kBand = 64;

template <class T>
struct Transfers {
  /// Copies `count` chosen rows end to end. A row outside [0, row_count) gives zeros.
  static void gather(const Dense& from, std::int64_t row_count, const std::int64_t* rows,
                     std::int64_t count, std::int64_t width, T* to);
  static void read(const Dense& from, std::int64_t rows, std::int64_t width, Rows<T> to);
  static void write(Rows<const T> from, std::int64_t rows, std::int64_t width, const Dense& to);
};

}  // namespace warpfuse::cpu::sparse
