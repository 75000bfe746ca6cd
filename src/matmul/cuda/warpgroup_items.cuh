// The work of the warpgroups kernel. An *item* is one split of one tile, and a block takes every
// gridDim-th.
#pragma once

#include "cuda/tensor_map.cuh"
#include "matmul/cuda/kernels.hpp"
#include "matmul/cuda/steps.cuh"
#include "matmul/cuda/strip.cuh"

namespace warpfuse::matmul_family {

/// Tiles go down a band of this many before they go along it, so that those in progress share
/// their factors in the L2 cache.
inline constexpr int kBand = 16;

/// The steps of a and b here are not offsets, but the coordinates of their tensor maps' outer
/// axes, kAxisBits each.
template <class Stored>
struct WarpgroupParams {
  CUtensorMap a;
  CUtensorMap b;
  StripResults<Stored> results;
  DepthSteps steps;
  int items;
  int row_tiles;
  int shared_size;
  Steps shared_strides;
  SmallDivisor row_boxes;  ///< of one matrix
  SmallDivisor band_tiles;
  SmallDivisor tiles;
  SmallDivisor matrices;
  Nest nest;
};

struct WarpgroupItem {
  int split;
  int matrix;
  int row_tile;
  int column;
  Steps steps;

  template <class Stored>
  __device__ __forceinline__ WarpgroupItem(const WarpgroupParams<Stored>& p, int index) {
    const auto [outer, tile] = p.tiles.divide(index);
    const auto [band, within] = p.band_tiles.divide(tile);
    const int height = min(kBand, p.row_tiles - band * kBand);
    split = p.matrices.divide(outer).quotient;
    matrix = p.matrices.divide(outer).remainder;
    row_tile = band * kBand + within % height;
    column = within / height * Warpgroups::kColumns;
    steps = p.nest.to_matrix(matrix);
  }
};

/// The boxes of rows of all matrices that share b are numbered together. One past the last lies
/// below its matrix.
struct RowBox {
  int row;
  Steps steps;

  template <class Stored>
  __device__ __forceinline__ RowBox(const WarpgroupParams<Stored>& p, const WarpgroupItem& item,
                                    int number)
      : steps(item.steps) {
    const auto [shared, box] = p.row_boxes.divide(number);
    // The copy engine wants even such a box to start on a multiple of 16 bytes.
    row = shared < p.shared_size ? box * Warpgroups::kBox
                                 : round_up(p.results.rows, Warpgroups::kBox);
    if (shared >= p.shared_size) return;
    steps.out += shared * p.shared_strides.out;
    steps.a += shared * p.shared_strides.a;
  }
};

/// Maps a factor, and replaces its strides in `product`'s batch and summed by steps of coordinates.
inline CUtensorMap map_factor(Product& product, Product::Slot slot) {
  constexpr std::uint64_t kUnused = 16;
  const Lines lines = lines_of(product, slot);
  cuda::MappedArray array{
      product.operand_in(slot).data,
      {static_cast<std::uint64_t>(lines.length), static_cast<std::uint64_t>(lines.count), 1, 1, 1},
      {lines.count > 1 ? 2 * lines.stride : kUnused, kUnused, kUnused, kUnused}};
  int axis = 0;
  for (Loop* loop : {&product.batch, &product.summed}) {
    for (Dim& dim : *loop) {
      if (dim.strides[slot] == 0) continue;
      array.sizes[2 + axis] = dim.size;
      array.strides[1 + axis] = 2 * dim.strides[slot];
      dim.strides[slot] = std::int64_t{1} << axis++ * Warpgroups::kAxisBits;
    }
  }
  return cuda::tensor_map(array, Warpgroups::kBox);
}

template <class Stored>
WarpgroupParams<Stored> warpgroup_params(const Job& job, const Warpgroups& route) {
  Product product = job.product;
  const CUtensorMap a = map_factor(product, kA);
  const CUtensorMap b = map_factor(product, kB);
  Dim shared{1, {}};
  Loop batch;
  for (int d = 0; d < product.batch.size(); ++d) {
    if (d == route.shared_dimension) {
      shared = product.batch[d];
    } else {
      batch.push_back(product.batch[d]);
    }
  }
  const auto row_boxes = static_cast<int>(ceil_div(product.rows.size, Warpgroups::kBox));
  const auto row_tiles = static_cast<int>(ceil_div(row_boxes * shared.size, route.row_boxes));
  const auto column_tiles = static_cast<int>(ceil_div(product.columns.size, Warpgroups::kColumns));
  const auto matrices = static_cast<int>(iteration_count(batch));
  return {.a = a,
          .b = b,
          .results = {job.product, job.partials},
          .steps = {product, Warpgroups::kBox, job.splits},
          .items = row_tiles * column_tiles * matrices * static_cast<int>(job.splits),
          .row_tiles = row_tiles,
          .shared_size = static_cast<int>(shared.size),
          .shared_strides = {shared.strides[kOut], shared.strides[kA], 0},
          .row_boxes = SmallDivisor(row_boxes),
          .band_tiles = SmallDivisor(kBand * column_tiles),
          .tiles = SmallDivisor(row_tiles * column_tiles),
          .matrices = SmallDivisor(matrices),
          .nest = {batch, product.summed}};
}

}  // namespace warpfuse::matmul_family
