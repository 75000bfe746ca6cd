// The work of the tiles kernel. An *item* is one split of one tile of one matrix, and a block takes
// every gridDim-th.
#pragma once

#include "matmul/cuda/factor_tiles.cuh"
#include "matmul/cuda/nest.cuh"
#include "matmul/cuda/steps.cuh"
#include "matmul/cuda/strip.cuh"

namespace warpfuse::matmul_family {

template <class Stored>
struct TilesParams {
  TiledFactor a;
  TiledFactor b;
  StripResults<Stored> results;
  DepthSteps steps;
  int items;
  SmallDivisor column_tiles;
  SmallDivisor row_tiles;
  SmallDivisor matrices;
  Nest nest;
};

struct alignas(16) TileItem {
  const char* a;  ///< the tile's first row, at a depth of 0
  const char* b;
  Destination to;
  int first_step;
  int end_step;  ///< 0 past the block's last item
};
static_assert(sizeof(TileItem) == kItemBytes);

/// Finding an item takes more instructions than multiplying a small matrix, so several lanes find
/// one each, into `ring`. The block's items count from 0, and `first` is a multiple of
/// kItemsAtOnce.
template <class A, class B, class Stored>
__device__ __forceinline__ void find_items(const TilesParams<Stored>& p, int tile_rows,
                                           int tile_columns, unsigned first, TileItem* ring) {
  if (threadIdx.x >= kItemsAtOnce) return;
  const unsigned own = first + threadIdx.x;
  const int index = own * gridDim.x + blockIdx.x;
  const auto [rest, column_tile] = p.column_tiles.divide(index);
  const auto [outer, row_tile] = p.row_tiles.divide(rest);
  const auto [split, matrix] = p.matrices.divide(outer);
  const int row = row_tile * tile_rows;
  const int column = column_tile * tile_columns;
  const Steps steps = p.nest.to_matrix(matrix);
  const int first_step = p.steps.first(split);
  ring[own % (2 * kItemsAtOnce)] = {
      p.a.data + 2 * steps.a + A::offset(p.a, row, 0),
      p.b.data + 2 * steps.b + B::offset(p.b, column, 0),
      p.results.moved(p.results.matrix(split, matrix, steps.out), row, column), first_step,
      index < p.items ? first_step + p.steps.count(split) : 0};
}

}  // namespace warpfuse::matmul_family
