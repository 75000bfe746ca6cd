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
WARPFUSE_SHARED constexpr int factor_bytes(int side, int depth, bool across) {
  return across ? depth * line_bytes(side) : side * line_bytes(depth);
}

/// A block works out where its items lie this many at a time, and keeps twice as many.
inline constexpr int kItemsAtOnce = 8;
inline constexpr int kItemBytes = 48;

/// The tiles kernel's dynamic shared memory: where each part starts.
struct TileMemory {
  WARPFUSE_SHARED constexpr TileMemory(const TileShape& shape, bool a_across, bool b_across)
      : depth_sums(strips + shape.row_warps * shape.column_warps *
                                strip_bytes(shape.columns / shape.column_warps)),
        stages(depth_sums + (shape.depth_warps - 1) * shape.rows * shape.columns * 4),
        stage_bytes(factor_bytes(shape.rows, shape.depth, a_across) +
                    factor_bytes(shape.columns, shape.depth, b_across)),
        end(stages + shape.stages * stage_bytes) {}

  int strips = 2 * kItemsAtOnce * kItemBytes;  ///< after the items
  int depth_sums;
  int stages;
  int stage_bytes;
  int end;
};

}  // namespace warpfuse::matmul_family
