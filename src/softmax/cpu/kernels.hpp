// The SIMD kernels of the Softmax family. Each works on one tile, in the dtype that is stored.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "cpu/per_type.hpp"
#include "softmax/cpu/tiling.hpp"
#include "warpfuse/softmax.hpp"

namespace warpfuse::cpu::softmax {

/// One operand of a tile, with each line dense. An absent one has no data. A mask is in bytes.
struct Lines {
  void* data = nullptr;
  DType dtype = DType::f32;
  std::int64_t pitch = 0;
  std::int64_t ahead = 0;  ///< how far on to prefetch
};

/// Where in a tile a vector starts.
struct Place {
  std::int64_t line;
  std::int64_t lane;

  template <class Element>
  [[nodiscard]] Element* in(const Lines& lines) const {
    return static_cast<Element*>(lines.data) + line * lines.pitch + lane;
  }
};

struct Extent {
  Extent(const Tiling& tiling, const Tile& tile)
      : across(tiling.across()), lines(tile.lines), width(std::max(tile.width, kLeastWidth)) {}

  [[nodiscard]] std::int64_t rows() const { return across ? width : lines; }

  bool across;
  std::int64_t lines;
  std::int64_t width;
};

/// A number for each row of a group.
template <class T>
using PerRow = std::array<T, kMaxGroupRows>;

/// The rows' SoftmaxStates, laid out for vectors.
template <class T>
struct RowStates {
  PerRow<T> peaks;
  PerRow<T> sums;
};

template <class T>
struct ForwardTile {
  Extent extent;
  Lines x;
  Lines mask;
  std::array<Lines, kMaxBiases> biases;
  T scale;
  T in_empty_row;
};

/// `out` may be `x` or a bias.
template <class Stored>
struct ForwardKernels {
  using T = Computed<Stored>;

  /// For a tile of whole rows.
  void (*whole)(const ForwardTile<T>& tile, const Lines& out);
  /// Merges a piece of the rows into their states.
  void (*survey)(const ForwardTile<T>& tile, RowStates<T>& states);
  /// Writes a piece, given the states of the whole rows.
  void (*finish)(const ForwardTile<T>& tile, const RowStates<T>& states, const Lines& out);
};

template <class T>
struct BackwardTile {
  Extent extent;
  Lines grad;
  Lines y;
  Lines mask;
  T scale;
};

template <class Stored>
struct BackwardKernels {
  using T = Computed<Stored>;

  /// For a tile of whole rows: writes `grad_x`, and adds the unscaled gradient to `bias_sums`,
  /// which hold T. Either may be absent.
  void (*whole)(const BackwardTile<T>& tile, const Lines& grad_x, const Lines& bias_sums);
  /// Σ y·grad over each row's part of the tile.
  void (*survey)(const BackwardTile<T>& tile, PerRow<T>& dots);
  /// As `whole` for a piece, given the whole rows' dots.
  void (*finish)(const BackwardTile<T>& tile, const PerRow<T>& dots, const Lines& grad_x,
                 const Lines& bias_sums);
  /// Adds `recent` to `totals`, and leaves in `recent` what rounding lost.
  void (*carry)(T* recent, T* totals, std::int64_t count);
};

const PerFloat<ForwardKernels>& forward_kernels();
const PerFloat<BackwardKernels>& backward_kernels();

}  // namespace warpfuse::cpu::softmax
