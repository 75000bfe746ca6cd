// The SIMD steps of both passes. They work on tiles in the computing type T, whose rows are padded
// to whole vectors. Sums that run over many tiles are doubles.
#pragma once

#include <cstdint>
#include <tuple>
#include <type_traits>

#include "core/softmax_state.hpp"
#include "cpu/per_type.hpp"
#include "cpu/rows.hpp"
#include "cpu/transpose.hpp"
#include "pair_attention/cpu/matrix.hpp"
#include "warpfuse/softmax.hpp"

namespace warpfuse::cpu::pair {

inline constexpr std::int64_t kTileQueries = 48;
inline constexpr std::int64_t kTileKeys = 256;

struct Extent {
  std::int64_t rows;
  std::int64_t columns;
};

/// The extent is `from`'s, and at least a vector each way.
template <class T>
void transpose_rows(Rows<T> from, Extent extent, Rows<T> to) {
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  transpose(reinterpret_cast<const Bits*>(from.data), from.pitch, reinterpret_cast<Bits*>(to.data),
            to.pitch, extent.rows, extent.columns);
}

template <class T>
struct MoveKernels {
  std::int64_t lanes;
  /// Pads with zeros.
  void (*read)(const Matrix& from, Extent extent, Rows<T> to);
  /// As 1 where it keeps, and 0 elsewhere and in the padding.
  void (*read_mask)(const Matrix& from, Extent extent, Rows<T> to);
  /// `to` needs no padding, here and below.
  void (*write)(Rows<T> from, Extent extent, const Matrix& to);
  void (*add)(Rows<T> from, Extent extent, Rows<T> to);
};

/// a·b. The elements of a are read one by one, so it may be transposed.
template <class T>
struct Product {
  const T* a;
  std::int64_t row_stride;
  std::int64_t depth_stride;
  Rows<T> b;
  Extent extent;
  std::int64_t depth;

  static Product of(Rows<T> a, Rows<T> b, Extent extent, std::int64_t depth) {
    return {a.data, a.pitch, 1, b, extent, depth};
  }
  static Product of_transposed(Rows<T> a, Rows<T> b, Extent extent, std::int64_t depth) {
    return {a.data, 1, a.pitch, b, extent, depth};
  }
  static Product sum_of_rows(Rows<T> b, Extent extent_of_b) {
    static constexpr T kOne = 1;
    return {&kOne, 0, 0, b, {1, extent_of_b.columns}, extent_of_b.rows};
  }
};

/// An element's bits do not depend on the extent, so both passes find the same scores.
template <class T>
struct ProductKernels {
  void (*assign)(const Product<T>& product, Rows<T> to);
  void (*add)(const Product<T>& product, Rows<double> totals);
};

/// The makings of a tile of scores.
template <class T>
struct ScoreTile {
  Extent extent;  ///< ends with the last key that any of its queries keeps
  Rows<T> dots;
  T scale;
  Rows<T> keeps;
  Rows<T> biases[kMaxBiases];  ///< those that are given come first
  const bool* keeps_any;       ///< for each row
};

/// A SoftmaxState whose sum stays accurate over any number of tiles.
template <class T>
struct Tally {
  T peak;
  double sum;
};

template <class T>
struct WeightKernels {
  /// Turns the dots into exponentials, and counts them in the tallies. Where a peak rises, the
  /// row's `width` totals shrink with its sum.
  void (*weigh)(const ScoreTile<T>& tile, Tally<T>* tallies, Rows<double> totals,
                std::int64_t width);
  /// Turns the dots into probabilities, and `slopes` from grad·vᵀ into the scores' gradient.
  /// `centres` has each row's Σ grad·out.
  void (*differentiate)(const ScoreTile<T>& tile, const SoftmaxState<T>* states, const T* centres,
                        Rows<T> slopes);
  void (*dot_rows)(Rows<T> a, Rows<T> b, Extent extent, T* dots);
};

const PerReal<MoveKernels>& move_kernels();
const PerReal<ProductKernels>& product_kernels();
const PerReal<WeightKernels>& weight_kernels();

template <class T>
struct Kernels {
  MoveKernels<T> moves = std::get<MoveKernels<T>>(move_kernels());
  ProductKernels<T> products = std::get<ProductKernels<T>>(product_kernels());
  WeightKernels<T> weights = std::get<WeightKernels<T>>(weight_kernels());

  [[nodiscard]] std::int64_t padded(std::int64_t count) const {
    return (count + moves.lanes - 1) & -moves.lanes;
  }
};

}  // namespace warpfuse::cpu::pair
