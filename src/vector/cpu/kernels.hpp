// The SIMD kernels of the Vector family. Each works on dense blocks of at most kBlockLength.
#pragma once

#include <cstdint>

#include "core/accumulator.hpp"
#include "cpu/per_type.hpp"
#include "cpu/rows.hpp"
#include "vector/peak.hpp"

namespace warpfuse::cpu {

/// x, or x·y, or x·y / w, as far as the pointers are not null.
template <class T>
struct Terms {
  const T* x;
  const T* y = nullptr;
  const Real<T>* w = nullptr;
  bool conjugate_x = false;  ///< only in a product
};

/// Rows of x, or of x·y if y has data.
template <class T>
struct TermRows {
  Rows<const T> x;
  Rows<const T> y;
  bool conjugate_x;  ///< only in a product
};

template <class T>
struct ArithmeticKernels {
  T (*sum)(const Terms<T>& terms, std::int64_t count);
  void (*sum_rows)(const TermRows<T>& terms, std::int64_t rows, std::int64_t length, T* sums);
  /// out = base + terms, or just the terms if `base` is null. `out` may be any of the inputs.
  void (*add)(const T* base, const Terms<T>& terms, std::int64_t count, T* out);
  /// out = x + factor·y
  void (*add_scaled)(const T* x, const T* y, T factor, std::int64_t count, T* out);
  void (*squared_norm)(const T* x, std::int64_t count, Real<T>* out);
};

/// How many lines are added as a tree before they join their columns' sums.
inline constexpr int kLinesInTree = 4;

template <class T>
struct ColumnKernels {
  /// Adds lines of `count` terms to `sums`, and what that lost to rounding to `errors`.
  void (*add_lines)(const TermRows<T>& terms, std::int64_t lines, std::int64_t count, T* sums,
                    T* errors);
  void (*add_errors)(const T* errors, std::int64_t count, T* sums);
};

template <class T>
struct ScanKernels {
  /// Continues one running sum through the block.
  void (*along)(const T* x, std::int64_t count, Accumulator<T>& carry, T* out);
  /// Continues a running sum down each of the lines' `count` columns.
  void (*across)(Rows<const T> x, std::int64_t lines, std::int64_t count, Accumulator<T>* carries,
                 Rows<T> out);
  /// Scans each row from zero.
  void (*rows)(Rows<const T> x, std::int64_t rows, std::int64_t length, Rows<T> out);
};

template <class Order>
struct OrderKernels {
  using T = typename Order::Value;
  using Key = typename Order::Key;
  /// As wide as a key, so that one mask selects both.
  using Place = std::conditional_t<sizeof(Key) == 4, std::int32_t, std::int64_t>;
  /// Beyond this, `along` is faster than `rows`, since it takes few elements' keys.
  static constexpr int kLongestShortRow =
      kIsComplex<T> ? 32 : (std::is_integral_v<T> ? 2048 : 384) / sizeof(T);

  /// Element i has index first + i·step.
  void (*along)(const T* x, std::int64_t count, std::int64_t first, std::int64_t step,
                vector::Peak<Order>& peak);
  /// Each element challenges its column's key. One that wins leaves its line's number, counted from
  /// `first`, in `places`.
  void (*across)(Rows<const T> x, std::int64_t first, std::int64_t lines, std::int64_t count,
                 Key* keys, Place* places);
  /// The peak of each row, whose element i has index i·step. Null if keys are complex.
  void (*rows)(Rows<const T> x, std::int64_t rows, std::int64_t length, std::int64_t step,
               vector::Peak<Order>* peaks);
};

template <class T>
using PeakKernels = std::tuple<OrderKernels<vector::Smallest<T>>, OrderKernels<vector::Largest<T>>,
                               OrderKernels<vector::LargestMagnitude<T>>>;

const PerType<ArithmeticKernels>& arithmetic_kernels();
const PerType<ColumnKernels>& column_kernels();
const PerType<ScanKernels>& scan_kernels();
const PerType<PeakKernels>& peak_kernels();

template <class Order>
const OrderKernels<Order>& order_kernels() {
  return std::get<OrderKernels<Order>>(
      std::get<PeakKernels<typename Order::Value>>(peak_kernels()));
}

}  // namespace warpfuse::cpu
