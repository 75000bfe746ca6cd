// The ways to multiply operands where they lie. Each `add_` function lists those of its kind that
// can take a product, with an estimate of their time. Only the direct kernel takes a depth of 0.
#pragma once

#include <array>
#include <cstdint>
#include <variant>

#include "cuda/tiling.hpp"
#include "matmul/cuda/layout.hpp"

namespace warpfuse::matmul_family {

inline constexpr int kMultiprocessors = cuda::kPlannedMultiprocessors;

/// How many fit on one of them. The system takes 1 KB more for each.
constexpr int blocks_with_shared_bytes(int bytes) { return (228 << 10) / (bytes + (1 << 10)); }

/// Each team of threads keeps a small tile of out in registers, and reads its factors from global
/// memory. It takes every product.
struct Direct {
  /// The direction of a factor's wide loads.
  enum class Access : std::uint8_t { none, depth, across };

  /// The most elements along the depth that a thread takes at once.
  static constexpr int run_of(int itemsize) { return std::min(4, cuda::kPackBytes / itemsize); }
  static constexpr int kSide = 4;

  int rows;     ///< 1, or kSide if `columns` is
  int columns;  ///< 1 or kSide
  Access a;
  Access b;
  bool wide_stores;
  /// Neighbouring teams take neighbouring matrices, not neighbouring tiles.
  bool batch_first;
  cuda::Teams teams;  ///< their lanes share the depth

  [[nodiscard]] std::int64_t tiles(const Product& product) const {
    return iteration_count(product.batch) * ceil_div(product.rows.size, rows) *
           ceil_div(product.columns.size, columns);
  }

  /// How many neighbouring lanes interleave their runs. A narrow load by a warp then touches as few
  /// cache lines as it can.
  [[nodiscard]] int interleaved_lanes(const Product& product) const {
    const bool interleaves = b == Access::none && teams.shift == 0 && product.summed.empty();
    return interleaves ? std::min(teams.lanes(), cuda::kWarp) : 1;
  }
};

/// For a short sum. A thread keeps a few columns of b in registers, and walks down a tile of out
/// whose rows of a lie in shared memory.
struct Shallow {
  /// By element; in a pack of neighbouring columns; or through shared memory, which makes packs at
  /// any alignment.
  enum class Stores : std::uint8_t { narrow, wide, staged };

  static constexpr int kMostDepth = 16;            ///< with the terms of `summed`
  static constexpr int kLargestPackedElement = 4;  ///< in bytes, for stores that are not narrow

  /// They take 32 registers, if that leaves enough sums to share the loads of a.
  static constexpr int columns_of_thread(int itemsize, int depth) {
    const int computed = std::max(itemsize, 4);
    return std::clamp(128 / computed / depth, 16 / computed, itemsize == 2 ? 8 : 4);
  }
  static constexpr int loaded_at_once(int itemsize, int depth) {
    return std::min(depth, cuda::kPackBytes / itemsize);
  }
  /// Of kBlock threads.
  static constexpr int resident_blocks(int itemsize, int depth) {
    const int words = columns_of_thread(itemsize, depth) * depth * std::max(itemsize, 4) / 4;
    return words > 32 || (itemsize == 16 && depth <= 2) ? 2 : words > 16 ? 3 : 4;
  }

  int depth;  ///< the sum's length, rounded up to a power of two
  int rows;   ///< of a block's tile
  int columns;
  int lanes;  ///< threads that share a row
  int teams;  ///< of `lanes` threads, which take the rows in turns
  int pitch;  ///< of staged rows, in elements
  Stores stores;
  bool a_in_packs;  ///< of `loaded_at_once` elements along the depth
  bool b_in_packs;

  [[nodiscard]] int threads() const {
    return static_cast<int>(round_up(lanes * teams, cuda::kWarp));
  }
  [[nodiscard]] int steps() const { return static_cast<int>(ceil_div(rows, teams)); }
  [[nodiscard]] std::int64_t tiles(const Product& product) const {
    return iteration_count(product.batch) * ceil_div(product.rows.size, rows) *
           ceil_div(product.columns.size, columns);
  }
  /// Whether a tile's rows follow each other without a gap.
  [[nodiscard]] bool is_one_run(const Product& product) const {
    return columns == product.columns.size && product.rows.strides[kOut] == columns;
  }

  // Shared memory holds the tile's rows of a, and then its staged results.
  [[nodiscard]] int a_row_bytes(DType dtype) const { return depth * std::max(itemsize(dtype), 4); }
  [[nodiscard]] int row_bytes(DType dtype) const {
    return a_row_bytes(dtype) + (stores == Stores::staged ? pitch * itemsize(dtype) : 0);
  }
  [[nodiscard]] int shared_bytes(DType dtype) const {
    return rows * row_bytes(dtype) + kAligningBytes;
  }
  static constexpr int kAligningBytes = 2 * cuda::kPackBytes;
};

/// A block's tile, and how many warps lie along each of its sides.
struct TileShape {
  int rows, columns, depth;
  int row_warps, column_warps, depth_warps;
  int stages;
  int most_blocks;  ///< on one multiprocessor, for want of registers

  [[nodiscard]] constexpr int warps() const { return row_warps * column_warps * depth_warps; }
  [[nodiscard]] constexpr int threads() const { return warps() * cuda::kWarp; }
  [[nodiscard]] std::int64_t tiles(const Survey& survey) const {
    return survey.matrices * ceil_div(survey.product.rows.size, rows) *
           ceil_div(survey.product.columns.size, columns);
  }
};

inline constexpr std::array kTileShapes{
    TileShape{16, 16, 32, 1, 1, 1, 4, 20}, TileShape{32, 32, 32, 2, 1, 1, 4, 10},
    TileShape{64, 64, 32, 4, 1, 1, 4, 4},  TileShape{128, 128, 32, 4, 2, 1, 3, 2},
    TileShape{16, 64, 64, 1, 4, 1, 4, 4},  TileShape{16, 32, 128, 1, 1, 4, 5, 3},
    TileShape{32, 32, 128, 1, 1, 4, 4, 2}, TileShape{64, 64, 64, 4, 1, 1, 3, 3},
    TileShape{16, 64, 32, 1, 2, 1, 4, 8},  TileShape{64, 16, 32, 2, 1, 1, 4, 8},
    TileShape{64, 32, 64, 4, 1, 1, 3, 4}};

/// f16 and bf16 on tensor cores, through a pipeline of copies to shared memory.
struct Tiles {
  int shape;  ///< in kTileShapes
  int blocks;
};

/// Hopper's tensor cores and copy engine, for aligned f16 and bf16 factors.
struct Warpgroups {
  static constexpr int kColumns = 128;  ///< of a tile
  /// The side of what one copy brings, and the depth of a step.
  static constexpr int kBox = 64;
  static constexpr int kMostAxes = 3;
  static constexpr int kAxisBits = 21;

  /// A batch dimension along which b stays, so that a tile's two boxes of rows may come from two
  /// matrices; or -1.
  int shared_dimension;
  int row_boxes;  ///< of a tile: 1 or 2

  [[nodiscard]] std::int64_t tiles(const Survey& survey) const {
    const Product& product = survey.product;
    const std::int64_t shared = shared_dimension < 0 ? 1 : product.batch[shared_dimension].size;
    return survey.matrices / shared *
           ceil_div(ceil_div(product.rows.size, kBox) * shared, row_boxes) *
           ceil_div(product.columns.size, kColumns);
  }
};

/// cuBLASLt.
struct Library {};

struct Route {
  std::variant<Direct, Shallow, Tiles, Warpgroups, Library> kernel;
  /// It runs the product of the transposes.
  bool transposes = false;
  std::int64_t splits = 1;
  double microseconds = 0;
};

using Routes = InlineVector<Route, 64>;

void add_direct_routes(const Survey& survey, Routes& routes);
void add_shallow_routes(const Survey& survey, Routes& routes);
void add_tile_routes(const Survey& survey, Routes& routes);
void add_warpgroup_routes(const Survey& survey, Routes& routes);
void add_library_routes(const Survey& survey, Routes& routes);

}  // namespace warpfuse::matmul_family
