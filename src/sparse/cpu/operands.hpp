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

template <class T>
struct Transfers {
  /// Copies `count` chosen rows end to end. A row outside [0, row_count) gives zeros.
  static void gather(const Dense& from, std::int64_t row_count, const std::int64_t* rows,
                     std::int64_t count, std::int64_t width, T* to);
  static void read(const Dense& from, std::int64_t rows, std::int64_t width, Rows<T> to);
  static void write(Rows<const T> from, std::int64_t rows, std::int64_t width, const Dense& to);
};

/// A copy in scratch of an operand that kernels cannot take as it lies, if its rows are read often
/// enough to repay that. Otherwise they are gathered for each use. Nothing broadcast is ever
/// expanded.
class Packing {
 public:
  /// The operand is `slot` in each of `loops`, and each of its matrices has `uses` rows read.
  Packing(const Dense& dense, DType dtype, std::int64_t rows, std::int64_t width, std::int64_t uses,
          Slot slot, std::initializer_list<const Loop*> loops);

  /// 0 if there is to be no copy.
  [[nodiscard]] std::int64_t bytes() const { return bytes_; }

  /// Makes the copy, if any, and points the same operand and loops at it.
  void apply(void* memory, Dense& dense, std::initializer_list<Loop*> loops) const;

 private:
  DType dtype_;
  std::int64_t rows_;
  std::int64_t width_;
  Slot slot_;
  std::int64_t bytes_ = 0;
};

}  // namespace warpfuse::cpu::sparse
