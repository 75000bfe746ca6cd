// The SIMD kernels. They see only the type that they compute in.
#pragma once

#include <cstdint>

#include "cpu/per_type.hpp"
#include "cpu/rows.hpp"
#include "sparse/entries.hpp"

namespace warpfuse::cpu::sparse {

/// A few short rows of a sparse matrix, whose columns are in range.
template <class T>
struct Strip {
  static constexpr int kMostRows = 256;
  static constexpr int kMostEntries = 1024;
  /// `columns` has this many more after the last entry's, for prefetching. They may be anything.
  static constexpr int kLookAhead = 32;

  const T* values;
  const std::uint32_t* columns;
  const std::int32_t* ends;  ///< of each row
  int rows;
  bool x_is_cached;  ///< so that prefetching its rows would only cost

  [[nodiscard]] int count() const { return ends[rows - 1]; }
};

/// Entries between the one being read and the one being prefetched.
inline constexpr int kEntriesAhead = 384;

/// Scattered places in a vector longer than this are prefetched, so many entries ahead. On Zen 3
/// that made products 1.2 to 2 times as fast, and a banded one 0.8 times.
inline constexpr std::int64_t kCachedVectorBytes = 512 << 10;
inline constexpr std::int64_t kPlacesAhead = 64;

/// Rows of a CSR matrix, unchecked, and a dense vector to multiply them by.
template <class T>
struct VectorProduct {
  static constexpr int kLongestRow = 1024;
  /// This many entries after a row's last must be there to read. They may be anything.
  static constexpr int kOverrun = 4;

  sparse_family::Indices starts;
  std::int64_t rows;
  const T* values;
  sparse_family::Indices columns;  ///< dense
  std::int64_t window_start;
  std::int64_t first_entry;
  std::int64_t end_entry;  ///< no row ends after it
  const T* x;
  std::int64_t x_rows;
  /// They have 16 bits, and all up to the last row's overrun are below x_rows.
  bool columns_are_checked = false;
};

/// Counts the rows that it wrote. It stops at one that is too long, or has or adjoins an index that
/// is out of range.
template <class T>
using TimesVector = std::int64_t (*)(const VectorProduct<T>& product, Rows<T> out);

template <class T>
struct MatrixKernels {
  void (*times_matrix)(const Strip<T>& strip, Rows<const T> x, Rows<T> out, std::int64_t width);
  /// Copies dense columns, and tells whether all are in [0, limit), which 31 bits hold.
  bool (*copy_columns)(const sparse_family::Indices& from, int count, std::int64_t window_start,
                       std::int64_t limit, std::uint32_t* to);
  std::uint16_t (*largest_column)(const std::uint16_t* columns, std::int64_t count);
};

/// Some rows of a matrix, in any order.
template <class T>
struct ChosenRows {
  Rows<const T> matrix;
  const std::int64_t* rows;

  const T* operator[](std::int64_t i) const { return matrix[rows[i]]; }
};

/// out[i] = u[i]·v[i], over `depth` columns.
template <class T>
using Dots = void (*)(ChosenRows<T> u, ChosenRows<T> v, bool conjugate_u, std::int64_t count,
                      std::int64_t depth, T* out);

const PerInexact<TimesVector>& vector_kernels();
const PerInexact<MatrixKernels>& matrix_kernels();
const PerInexact<Dots>& dot_kernels();

/// Calls `f(Tag<T>{})` for the type that a product of this dtype is computed in.
template <class F>
void visit_product(DType dtype, const F& f) {
  if (dtype == DType::c128) return f(Tag<Complex<double>>{});
  if (dtype == DType::c64) return f(Tag<Complex<float>>{});
  if (dtype == DType::f64) return f(Tag<double>{});
  f(Tag<float>{});
}

}  // namespace warpfuse::cpu::sparse
