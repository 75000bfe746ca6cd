// The ways to multiply operands where they lie. Each `add_` function lists those of its kind that
// can take a product, with an estimate of their time. Only the direct kernel takes a depth of 0.
#pragma once

#include <array>
#include <cstdint>
#include <variant>

#include "cuda/tiling.hpp"
#include "matmul/cuda/layout.hpp"

namespace warpfuse::matmul_family {

/// Plans are made for an H100 whatever the card, so that scratch is known without asking it.
inline constexpr int kMultiprocessors = 132;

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
    TileShape{32, 32, 128, 1, 1, 4, 4, 2}, TileShape{64, 64, 64, 4, 1, 1, 3, 3}};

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
  std::variant<Direct, Tiles, Warpgroups, Library> kernel;
  /// It runs the product of the transposes.
  bool transposes = false;
  std::int64_t splits = 1;
  double microseconds = 0;
};

using Routes = InlineVector<Route, 48>;

void add_direct_routes(const Survey& survey, Routes& routes);
void add_tile_routes(const Survey& survey, Routes& routes);
void add_warpgroup_routes(const Survey& survey, Routes& routes);
void add_library_routes(const Survey& survey, Routes& routes);

}  // namespace warpfuse::matmul_family
