// Batches of small 16-bit matrices that lie end to end. Copying their lines one by one, unaligned,
// into tiles that they half fill, takes up to seven times as long as memory does. So a block copies
// several whole matrices as one run, and picks its fragments out of that.
#pragma once

#include <array>
#include <optional>

#include "matmul/product.hpp"
#include "warpfuse/context.hpp"

namespace warpfuse::matmul_family {

/// What a warp holds of a result, in the tensor cores' 16 rows and 8 columns.
struct WarpTile {
  int strips;
  int squares;
};

inline constexpr std::array kWarpTiles{WarpTile{2, 3}, WarpTile{2, 4}, WarpTile{3, 5}};

struct Whole {
  int tile;  ///< in kWarpTiles
  int row_tiles;
  int column_tiles;
  int matrices;  ///< of a block
  int warps;
  /// Where each Slot's run starts in shared memory, in bytes, and where the last ends.
  std::array<int, 4> regions;
};

/// If the product is of that kind. It is chosen by this rule, and not by an estimate.
std::optional<Whole> plan_whole(const Product& product);

/// Only a CUDA build has it.
void launch_whole(const Context& context, const Product& product, const Whole& whole);

}  // namespace warpfuse::matmul_family
