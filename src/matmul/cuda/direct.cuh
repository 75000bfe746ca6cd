// The direct kernel: tiny matrices many to a warp, and products too thin for a tile.
#pragma once

#include <cstdint>

#include "cuda/launch.cuh"
#include "matmul/cuda/kernels.hpp"
#include "matmul/cuda/nest.cuh"
#include "matmul/cuda/results.cuh"
#include "matmul/cuda/team_sum.cuh"

namespace warpfuse::matmul_family {

using Access = Direct::Access;

template <class Stored>
struct DirectFactor {
  const Stored* data;
  std::int64_t across_stride;
  std::int64_t depth_stride;
  std::int64_t run_stride;  ///< between the elements of a run
  /// Tile t holds rows or columns t·tile_step + i·spacing. Without wide accesses the tiles are
  /// interleaved, so that neighbouring threads touch neighbouring elements.
  std::int64_t tile_step;
  std::int64_t spacing;
  Divisor tiles;
  bool conjugate;
};

template <class Stored>
struct DirectParams {
  DirectFactor<Stored> a;
  DirectFactor<Stored> b;
  Results<Stored> results;
  cuda::Teams teams;
  bool wide_stores;
  bool batch_first;
  int interleaved_log2;  ///< of `Direct::interleaved_lanes`
  std::int64_t tiles;
  std::int64_t depth;
  std::int64_t runs;
  std::int64_t runs_per_split;
  SmallDivisor blocks_per_split;
  Divisor runs_per_term;
  Divisor neighbours;  ///< the innermost batch dimension
  std::int64_t neighbour_count;
  Nest nest;
};

/// `Count` rows of a, or columns of b, over one run of the depth.
template <class Stored, int Count, Access How>
class Patch {
 public:
  static constexpr int kRun = Direct::run_of(sizeof(Stored));

  /// What lies past `count` or `depth` reads as zero.
  __device__ __forceinline__ Patch(const DirectFactor<Stored>& factor, const Stored* first,
                                   int count, int depth) {
    const std::int64_t across = factor.across_stride * factor.spacing;
#pragma unroll
    for (int outer = 0; outer < kOuter; ++outer) {
#pragma unroll
      for (int p = 0; p < kPacks; ++p) {
        const int i = How == Access::across ? p * kWidth : outer;
        const int k = How == Access::across ? outer : p * kWidth;
        const Stored* from = first + (How == Access::across ? i : i * across) +
                             (How == Access::depth ? k : k * factor.run_stride);
        const bool inside = (i == 0 || How == Access::across || i < count) && (k == 0 || k < depth);
        packs_[outer][p] = inside ? *reinterpret_cast<const Words*>(from) : Words{};
      }
    }
  }

  __device__ __forceinline__ Computed<Stored> at(int i, int k, bool conjugated) const {
    const int inner = How == Access::across ? i : k;
    const auto pack = __builtin_bit_cast(Pack<Stored, kWidth>,
                                         packs_[How == Access::across ? k : i][inner / kWidth]);
    const auto value = convert<Computed<Stored>>(pack.elements[inner % kWidth]);
    return conjugated ? conjugate(value) : value;
  }

 private:
  static constexpr int kWidth = How == Access::none ? 1 : kRun;
  static constexpr int kOuter = How == Access::across ? kRun : Count;
  static constexpr int kPacks = (How == Access::across ? Count : kRun) / kWidth;
  static constexpr int kBytes = kWidth * sizeof(Stored);
  // Whole words, or the compiler would unpack each load before it issues the next.
  using Words =
      std::conditional_t<kBytes == 2, std::uint16_t, Pack<std::uint32_t, (kBytes + 3) / 4>>;

  Words packs_[kOuter][kPacks];
};

/// How many of `Count` indices, from `first` and `spacing` apart, are below `size`.
template <int Count>
__device__ __forceinline__ int count_inside(std::int64_t first, std::int64_t spacing,
                                            std::int64_t size) {
  int count = 1;
#pragma unroll
  for (int i = 1; i < Count; ++i) count += first + i * spacing < size;
  return count;
}

struct TilePlace {
  std::int64_t matrix;
  std::int64_t row;
  std::int64_t column;
};

template <class Stored>
__device__ __forceinline__ TilePlace place_of(const DirectParams<Stored>& p, std::int64_t tile) {
  Divisor::Result neighbour{tile, 0};
  if (p.batch_first) neighbour = p.neighbours.divide(tile);
  const auto [rest, column] = p.b.tiles.divide(neighbour.quotient);
  const auto [matrix, row] = p.a.tiles.divide(rest);
  return {p.batch_first ? matrix * p.neighbour_count + neighbour.remainder : matrix,
          row * p.a.tile_step, column * p.b.tile_step};
}

template <class Stored, int Columns>
__device__ __forceinline__ void write_row(const DirectParams<Stored>& p, Stored* first,
                                          const Computed<Stored> (&sums)[Columns], int count) {
  constexpr int kWidth = std::min(Columns, Direct::run_of(sizeof(Stored)));
  const std::int64_t step = p.b.spacing * p.results.column_stride;
  // All at once: a load that followed a store would have to wait for it.
  Stored old[Columns]{};
  if (p.results.reads_out) {
#pragma unroll
    for (int j = 0; j < Columns; ++j) {
      if (j < count) old[j] = load(first + j * step);
    }
  }
  if (kWidth > 1 && p.wide_stores) {
#pragma unroll
    for (int j = 0; j < Columns; j += kWidth) {
      Pack<Stored, kWidth> pack;
#pragma unroll
      for (int e = 0; e < kWidth; ++e)
        pack.elements[e] = p.results.finished(sums[j + e], &old[j + e]);
      *reinterpret_cast<Pack<Stored, kWidth>*>(first + j) = pack;
    }
    return;
  }
#pragma unroll
  for (int j = 0; j < Columns; ++j) {
    if (j < count) store(first + j * step, p.results.finished(sums[j], &old[j]));
  }
}

/// Left to choose, ptxas saves registers by holding some loads back until others have been used.
constexpr int resident_blocks(int itemsize, int rows, int columns, Access b) {
  if (rows > 1) return 2;
  return columns > 1 && b == Access::none && itemsize > 4 ? 3 : 4;
}

template <class Stored, int Rows, int Columns, Access A, Access B>
__global__ void __launch_bounds__(cuda::kBlock, resident_blocks(sizeof(Stored), Rows, Columns, B))
multiply_directly(const __grid_constant__ DirectParams<Stored> p) {
  using T = Computed<Stored>;
  constexpr int kRun = Direct::run_of(sizeof(Stored));
  const auto [split, block] = p.blocks_per_split.divide(blockIdx.x);
  const int lane = p.teams.lane_of(threadIdx.x);
  const std::int64_t tile =
      std::int64_t{block} * p.teams.per_block() + p.teams.team_of(threadIdx.x);
  const bool working = tile < p.tiles;

  const TilePlace place = place_of(p, working ? tile : 0);
  const Steps matrix = p.nest.to_matrix(place.matrix);
  const Stored* a = p.a.data + matrix.a + place.row * p.a.across_stride;
  const Stored* b = p.b.data + matrix.b + place.column * p.b.across_stride;
  const int rows = count_inside<Rows>(place.row, p.a.spacing, p.results.rows);
  const int columns = count_inside<Columns>(place.column, p.b.spacing, p.results.columns);
  const std::int64_t first_run = split * p.runs_per_split;
  const std::int64_t end = working ? std::min(p.runs, first_run + p.runs_per_split) : 0;
  cuda::await_predecessor();

  T sums[Rows][Columns]{};
#pragma unroll 1
  for (std::int64_t run = first_run + lane; run < end; run += p.teams.lanes()) {
    const int spread = B == Access::none ? p.interleaved_log2 : 0;
    const int others = (1 << spread) - 1;
    std::int64_t k = (run & ~std::int64_t{others}) * kRun + (run & others);
    Steps term{};
    if (p.nest.has_terms()) {
      const auto [outer, inner] = p.runs_per_term.divide(run);
      term = p.nest.to_term(outer);
      k = inner * kRun;
    }
    const std::int64_t left_in_depth = (p.depth - k + others) >> spread;
    const int depth = A == Access::depth || B == Access::depth
                          ? kRun
                          : static_cast<int>(std::min<std::int64_t>(kRun, left_in_depth));
    const Patch<Stored, Rows, A> left(
        p.a, a + term.a + (A == Access::depth ? k : k * p.a.depth_stride), rows, depth);
    const Patch<Stored, Columns, B> right(
        p.b, b + term.b + (B == Access::depth ? k : k * p.b.depth_stride), columns, depth);
#pragma unroll
    for (int d = 0; d < kRun; ++d) {
#pragma unroll
      for (int i = 0; i < Rows; ++i) {
#pragma unroll
        for (int j = 0; j < Columns; ++j) {
          sums[i][j] =
              multiply_add(left.at(i, d, p.a.conjugate), right.at(j, d, p.b.conjugate), sums[i][j]);
        }
      }
    }
  }

#pragma unroll
  for (int i = 0; i < Rows; ++i) {
    if (p.teams.lanes_log2 > 0) sum_over_team(sums[i], p.teams);
    if (!working || lane != 0 || i >= rows) continue;
    const std::int64_t row = place.row + i * p.a.spacing;
    if (p.results.partials == nullptr) {
      write_row(p,
                p.results.out + matrix.out + row * p.results.row_stride +
                    place.column * p.results.column_stride,
                sums[i], columns);
      continue;
    }
    T* partials = p.results.partial_row(split, place.matrix, row) + place.column;
#pragma unroll
    for (int j = 0; j < Columns; ++j) {
      if (j < columns) store(partials + j * p.b.spacing, sums[i][j]);
    }
  }
}

template <class Stored>
using DirectKernel = void (*)(DirectParams<Stored>);

/// `Direct` asks only for what is compiled here.
template <class Stored, int Rows, int Columns>
DirectKernel<Stored> direct_kernel(Access a, Access b) {
  using enum Access;
  if constexpr (Direct::run_of(sizeof(Stored)) > 1) {
    if (a == depth && b == depth) return multiply_directly<Stored, Rows, Columns, depth, depth>;
    if constexpr (Columns > 1) {
      if (a == depth && b == across) return multiply_directly<Stored, Rows, Columns, depth, across>;
      // One row has nothing to read across.
      constexpr Access kOther = Rows > 1 ? across : none;
      if (b == across) return multiply_directly<Stored, Rows, Columns, kOther, across>;
      if (b == depth) return multiply_directly<Stored, Rows, Columns, kOther, depth>;
    }
  }
  return multiply_directly<Stored, Rows, Columns, none, none>;
}

template <class Stored>
DirectKernel<Stored> direct_kernel(const Direct& direct) {
  constexpr int kSide = Direct::kSide;
  if (direct.rows > 1) return direct_kernel<Stored, kSide, kSide>(direct.a, direct.b);
  return direct.columns > 1 ? direct_kernel<Stored, 1, kSide>(direct.a, direct.b)
                            : direct_kernel<Stored, 1, 1>(direct.a, direct.b);
}

template <class Stored>
DirectFactor<Stored> direct_factor(const Product& product, Product::Slot slot, int count,
                                   bool interleaved, int lanes) {
  const Dim& across = slot == kA ? product.rows : product.columns;
  const std::int64_t tiles = ceil_div(across.size, count);
  return {.data = product.operand_in(slot).template as<const Stored>(),
          .across_stride = across.strides[slot],
          .depth_stride = product.depth.strides[slot],
          .run_stride = product.depth.strides[slot] * lanes,
          .tile_step = interleaved ? 1 : count,
          .spacing = interleaved ? tiles : 1,
          .tiles = Divisor(tiles),
          .conjugate = product.operand_in(slot).conjugate};
}

template <class Stored>
void launch(const Job& job, const Direct& direct) {
  const Product& product = job.product;
  const std::int64_t tiles = direct.tiles(product);
  const std::int64_t blocks = ceil_div(tiles, direct.teams.per_block());
  const int lanes = direct.interleaved_lanes(product);
  const int span = lanes * Direct::run_of(sizeof(Stored));
  const std::int64_t runs_per_term =
      product.depth.size / span * lanes + std::min<std::int64_t>(product.depth.size % span, lanes);
  const std::int64_t runs = runs_per_term * iteration_count(product.summed);
  const std::int64_t neighbours = direct.batch_first ? product.batch[0].size : 1;
  const DirectParams<Stored> params{
      .a = direct_factor<Stored>(product, kA, direct.rows, direct.a != Access::across, lanes),
      .b = direct_factor<Stored>(product, kB, direct.columns,
                                 direct.b != Access::across && !direct.wide_stores, lanes),
      .results = {product, job.partials},
      .teams = direct.teams,
      .wide_stores = direct.wide_stores,
      .batch_first = direct.batch_first,
      .interleaved_log2 = ceil_log2(lanes),
      .tiles = tiles,
      .depth = product.depth.size,
      .runs = runs,
      .runs_per_split = round_up(ceil_div(runs, job.splits), direct.teams.lanes()),
      .blocks_per_split = SmallDivisor(static_cast<int>(std::min<std::int64_t>(blocks, INT32_MAX))),
      .runs_per_term = Divisor(std::max<std::int64_t>(runs_per_term, 1)),
      .neighbours = Divisor(neighbours),
      .neighbour_count = neighbours,
      .nest = {product.batch, product.summed}};
  cuda::Launcher(job.context)(direct_kernel<Stored>(direct), {blocks * job.splits}, params);
}

}  // namespace warpfuse::matmul_family
