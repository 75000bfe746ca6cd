// How the tensor-core kernels use shared memory.
#pragma once

#include "matmul/cuda/routes.hpp"

namespace warpfuse::matmul_family {

/// A line of 16-bit elements. Its padding spreads lines over the banks, and leaves room for a line
/// that starts off its alignment.
WARPFUSE_SHARED constexpr int line_bytes(int length) { return 2 * length + cuda::kPackBytes; }

inline constexpr int kStripRows = 16;
WARPFUSE_SHARED constexpr int strip_bytes(int width) { return kStripRows * line_bytes(width); }

/// One step's tile of a factor.
constexpr int factor_bytes(int side, int depth, bool across) {
  return across ? depth * line_bytes(side) : side * line_bytes(depth);
}

/// Strips, and then the sums of the warps that share a tile's depth. The stages follow.
WARPFUSE_SHARED constexpr int strips_bytes(const TileShape& shape) {
  return shape.row_warps * shape.column_warps * strip_bytes(shape.columns / shape.column_warps);
}
WARPFUSE_SHARED constexpr int bytes_before_stages(const TileShape& shape) {
  return strips_bytes(shape) + (shape.depth_warps - 1) * shape.rows * shape.columns * 4;
}

constexpr int stage_bytes(const TileShape& shape, const Lines& a, const Lines& b) {
  return factor_bytes(shape.rows, shape.depth, a.across) +
         factor_bytes(shape.columns, shape.depth, b.across);
}

}  // namespace warpfuse::matmul_family
