// The tiles kernel. A block takes every gridDim-th *item*, which is one split of one tile of one
// matrix. Its pipeline of copies runs on from one item into the next, so that small matrices keep
// memory as busy as large ones.
#pragma once

#include <cstdint>
#include <utility>

#include "cuda/launch.cuh"
#include "matmul/cuda/factor_tiles.cuh"
#include "matmul/cuda/kernels.hpp"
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
  int stages;
  int stage_bytes;
  int a_bytes;  ///< b's tile follows a's in a stage
  SmallDivisor column_tiles;
  SmallDivisor row_tiles;
  SmallDivisor matrices;
  Nest nest;
};

template <class Stored, int Which>
class TileBlock {
  static constexpr TileShape kShape = kTileShapes[Which];
  static constexpr int kRows = kShape.rows;
  static constexpr int kColumns = kShape.columns;
  static constexpr int kDepth = kShape.depth;
  static constexpr int kRowWarps = kShape.row_warps;
  static constexpr int kColumnWarps = kShape.column_warps;
  static constexpr int kDepthWarps = kShape.depth_warps;
  static constexpr int kStrips = kRows / kRowWarps / kStripRows;  // of a warp
  static constexpr int kWidth = kColumns / kColumnWarps;
  static constexpr int kStripsBytes = strips_bytes(kShape);
  static constexpr int kBeforeStages = bytes_before_stages(kShape);

 public:
  static constexpr int kThreads = kShape.threads();
  static constexpr int kMostBlocks = kShape.most_blocks;

  __device__ __forceinline__ TileBlock(const TilesParams<Stored>& params, unsigned char* shared)
      : p_(params), shared_(shared) {}

  __device__ __forceinline__ void run() {
    open(blockIdx.x);
    int item = blockIdx.x;
    int steps_left = end_ - step_;
    cuda::await_predecessor();

    Sums sums{};
    // One loop both fills the pipeline and drains it, which halves the code of a short call.
    for (int stage = 1 - p_.stages;;) {
      if (stage >= 0) await(stage);
      fetch(stage <= 0 ? stage + p_.stages - 1 : stage - 1);
      if (stage >= 0) {
        multiply(stage, sums);
        if (--steps_left == 0) {
          deliver(item, sums);
          item += gridDim.x;
          if (item >= p_.items) return;
          steps_left = p_.steps.count(place_of(item).split);
        }
      }
      if (++stage == p_.stages) stage = 0;
    }
  }

 private:
  using A = FactorTile<kRows, kDepth, kThreads>;
  using B = FactorTile<kColumns, kDepth, kThreads>;
  using Sums = float[kStrips][kWidth / 8][4];

  static __device__ __forceinline__ int warp() {
    return kThreads == cuda::kWarp ? 0 : threadIdx.x / cuda::kWarp;
  }
  static __device__ __forceinline__ int warp_row() {
    return warp() % kRowWarps * (kRows / kRowWarps);
  }
  static __device__ __forceinline__ int warp_column() {
    return warp() / kRowWarps % kColumnWarps * kWidth;
  }
  static __device__ __forceinline__ int depth_warp() {
    return kDepthWarps == 1 ? 0 : warp() / (kRowWarps * kColumnWarps);
  }

  static __device__ __forceinline__ void sync() {
    kThreads == cuda::kWarp ? __syncwarp() : __syncthreads();
  }

  __device__ __forceinline__ unsigned char* stage_at(int stage) const {
    return shared_ + kBeforeStages + stage * p_.stage_bytes;
  }

  __device__ __forceinline__ StripPlace place_of(int item) const {
    const auto [rest, column] = p_.column_tiles.divide(item);
    const auto [outer, row] = p_.row_tiles.divide(rest);
    const auto [split, matrix] = p_.matrices.divide(outer);
    return {0, split, matrix, row * kRows, column * kColumns};
  }

  /// Points the copies at an item.
  __device__ __forceinline__ void open(int item) {
    fetched_item_ = item;
    if (item >= p_.items) return;
    const StripPlace place = place_of(item);
    const Steps matrix = p_.nest.to_matrix(place.matrix);
    a_ = p_.a.data + 2 * matrix.a + place.row * p_.a.across_stride;
    b_ = p_.b.data + 2 * matrix.b + place.column * p_.b.across_stride;
    rows_ = static_cast<int>(p_.results.rows) - place.row;
    columns_ = static_cast<int>(p_.results.columns) - place.column;
    step_ = p_.steps.first(place.split);
    end_ = step_ + p_.steps.count(place.split);
  }

  __device__ __forceinline__ void fetch(int stage) {
    shifts_ <<= 8U;
    if (fetched_item_ < p_.items) {
      const auto [term, k] = p_.steps.locate<kDepth>(p_.nest, step_);
      const unsigned tile = cuda::shared_address(stage_at(stage));
      const int depth = p_.steps.depth - k;
      shifts_ |= A::start(p_.a, a_ + 2 * term.a + k * p_.a.depth_stride, rows_, depth, tile) |
                 B::start(p_.b, b_ + 2 * term.b + k * p_.b.depth_stride, columns_, depth,
                          tile + p_.a_bytes)
                     << 4U;
      if (++step_ == end_) open(fetched_item_ + gridDim.x);
    }
    cuda::commit_copies();
  }

  /// Also waits until every warp is done with the stage before.
  __device__ __forceinline__ void await(int stage) const {
    cuda::await_copies<Tiles::kMostStages - 2>(p_.stages - 2);
    if (!p_.a.aligned || !p_.b.aligned) {
      const auto shifts = static_cast<unsigned>(shifts_ >> 8 * (p_.stages - 2));
      A::align(p_.a, stage_at(stage), shifts & 15U);
      B::align(p_.b, stage_at(stage) + p_.a_bytes, shifts >> 4U & 15U);
    }
    sync();
  }

  template <bool kAcrossA, bool kAcrossB>
  __device__ __forceinline__ void multiply_as(unsigned tile, Sums& sums) const {
    constexpr int kOwnDepth = kDepth / kDepthWarps;
#pragma unroll
    for (int d = 0; d < kOwnDepth; d += 16) {
      const int depth = depth_warp() * kOwnDepth + d;
      unsigned a[kStrips][4];
#pragma unroll
      for (int i = 0; i < kStrips; ++i) {
        A::template load<kAcrossA, kA>(a[i], tile, warp_row() + i * kStripRows, depth);
      }
#pragma unroll
      for (int j = 0; j < kWidth / 8; j += 2) {
        unsigned b[4];
        B::template load<kAcrossB, kB>(b, tile + p_.a_bytes, warp_column() + 8 * j, depth);
#pragma unroll
        for (int i = 0; i < kStrips; ++i) {
          cuda::multiply_add<Stored>(sums[i][j], a[i], b[0], b[1]);
          cuda::multiply_add<Stored>(sums[i][j + 1], a[i], b[2], b[3]);
        }
      }
    }
  }

  __device__ __forceinline__ void multiply(int stage, Sums& sums) const {
    const unsigned tile = cuda::shared_address(stage_at(stage));
    if (p_.a.across) {
      p_.b.across ? multiply_as<true, true>(tile, sums) : multiply_as<true, false>(tile, sums);
    } else {
      p_.b.across ? multiply_as<false, true>(tile, sums) : multiply_as<false, false>(tile, sums);
    }
  }

  /// Into the first of the warps that share the depth.
  __device__ __forceinline__ void join_depths(Sums& sums) const {
    static_assert(kRowWarps * kColumnWarps == 1);
    constexpr int kQuads = kStrips * kWidth / 8;
    auto* slots = reinterpret_cast<float4*>(shared_ + kStripsBytes) + threadIdx.x % cuda::kWarp;
    if (depth_warp() > 0) {
#pragma unroll
      for (int q = 0; q < kQuads; ++q) {
        const float(&quad)[4] = sums[q % kStrips][q / kStrips];
        slots[((depth_warp() - 1) * kQuads + q) * cuda::kWarp] = {quad[0], quad[1], quad[2],
                                                                  quad[3]};
      }
    }
    __syncthreads();
    if (depth_warp() > 0) return;
#pragma unroll
    for (int q = 0; q < (kDepthWarps - 1) * kQuads; ++q) {
      float(&quad)[4] = sums[q % kStrips][q % kQuads / kStrips];
      const float4 other = slots[q * cuda::kWarp];
      quad[0] += other.x, quad[1] += other.y, quad[2] += other.z, quad[3] += other.w;
    }
  }

  /// Leaves zeros in `sums`.
  __device__ __forceinline__ void deliver(int item, Sums& sums) const {
    if constexpr (kDepthWarps > 1) join_depths(sums);
    StripPlace place = place_of(item);
    place.out_offset = p_.nest.to_matrix(place.matrix).out;
    place.row += warp_row();
    place.column += warp_column();
#pragma unroll 1
    for (int i = 0; i < kStrips; ++i, place.row += kStripRows) {
      if (depth_warp() == 0) {
        Strip<Stored, kWidth>::write(p_.results, place, sums[0],
                                     shared_ + warp() * strip_bytes(kWidth));
      }
      drop_first_strip(sums);
    }
  }

  const TilesParams<Stored>& p_;
  unsigned char* shared_;

  // What the next copies will bring.
  int fetched_item_ = 0;
  int step_ = 0;
  int end_ = 0;
  int rows_ = 0;  ///< from the tile's first to the matrix's end
  int columns_ = 0;
  const char* a_ = nullptr;
  const char* b_ = nullptr;
  /// How far off their alignment a and b were in the latest steps: a byte for each step.
  std::uint64_t shifts_ = 0;
};

template <class Stored, int Which>
__global__ void __launch_bounds__(TileBlock<Stored, Which>::kThreads,
                                  TileBlock<Stored, Which>::kMostBlocks)
multiply_tiles(const __grid_constant__ TilesParams<Stored> params) {
  extern __shared__ __align__(16) unsigned char tiles_memory[];
  TileBlock<Stored, Which>(params, tiles_memory).run();
}

template <class Stored>
void launch(const Job& job, const Tiles& tiles) {
  constexpr auto kKernels = []<int... Which>(std::integer_sequence<int, Which...>) {
    return std::array{multiply_tiles<Stored, Which>...};
  }
  (std::make_integer_sequence<int, kTileShapes.size()>{});

  const Product& product = job.product;
  const TileShape& shape = kTileShapes[tiles.shape];
  const Lines a = lines_of(product, kA);
  const Lines b = lines_of(product, kB);
  const auto column_tiles = static_cast<int>(ceil_div(product.columns.size, shape.columns));
  const auto row_tiles = static_cast<int>(ceil_div(product.rows.size, shape.rows));
  const auto matrices = static_cast<int>(iteration_count(product.batch));
  const TilesParams<Stored> params{
      .a = {product, kA, a},
      .b = {product, kB, b},
      .results = {product, job.partials},
      .steps = {product, shape.depth, job.splits},
      .items = column_tiles * row_tiles * matrices * static_cast<int>(job.splits),
      .stages = tiles.stages,
      .stage_bytes = stage_bytes(shape, a, b),
      .a_bytes = factor_bytes(shape.rows, shape.depth, a.across),
      .column_tiles = SmallDivisor(column_tiles),
      .row_tiles = SmallDivisor(row_tiles),
      .matrices = SmallDivisor(matrices),
      .nest = {product.batch, product.summed}};
  cuda::Launcher(job.context)(
      kKernels[tiles.shape],
      {.blocks = tiles.blocks,
       .shared_bytes = bytes_before_stages(shape) + tiles.stages * params.stage_bytes,
       .threads = shape.threads()},
      params);
}

}  // namespace warpfuse::matmul_family
