// The tiles kernel. Its pipeline of copies runs on from one item into the next, so that small
// matrices keep memory as busy as large ones.
#pragma once

#include <cstdint>
#include <utility>

#include "cuda/launch.cuh"
#include "matmul/cuda/kernels.hpp"
#include "matmul/cuda/tile_items.cuh"

namespace warpfuse::matmul_family {

template <class Stored, int Which, bool kAcrossA, bool kAcrossB>
class TileBlock {
  static constexpr TileShape kShape = kTileShapes[Which];
  static constexpr TileMemory kMemory{kShape, kAcrossA, kAcrossB};
  static constexpr int kStages = kShape.stages;
  static constexpr int kStrips = kShape.rows / kShape.row_warps / kStripRows;  // of a warp
  static constexpr int kWidth = kShape.columns / kShape.column_warps;
  static_assert(kMemory.end <= 99 << 10, "the most that some cards give a block");
  static_assert(kStages <= 5, "`history_` holds four steps");

 public:
  static constexpr int kThreads = kShape.threads();

  __device__ __forceinline__ TileBlock(const TilesParams<Stored>& params, unsigned char* shared)
      : p_(params), shared_(shared) {}

  __device__ __forceinline__ void run() {
    open_next();
    cuda::await_predecessor();

    Sums sums{};
    unsigned delivered = 0;
    // One loop both fills the pipeline and drains it, which halves the code of a short call.
    for (int stage = 1 - kStages;;) {
      const unsigned oldest = history_ >> 8 * (kStages - 2);
      if (stage >= 0) await(stage, oldest);
      fetch(stage <= 0 ? stage + kStages - 1 : stage - 1);
      if (stage >= 0) {
        multiply(stage, sums);
        if ((oldest & kEndsItem) != 0) {
          deliver(item(delivered).to, sums);
          if (++delivered * gridDim.x + blockIdx.x >= p_.items) return;
        }
      }
      if (++stage == kStages) stage = 0;
    }
  }

 private:
  using A = FactorTile<kShape.rows, kShape.depth, kAcrossA, kThreads>;
  using B = FactorTile<kShape.columns, kShape.depth, kAcrossB, kThreads>;
  using Sums = float[kStrips][kWidth / 8][4];

  /// In a byte of `history_`. Shifts are even, which leaves this bit free.
  static constexpr unsigned kEndsItem = 1;

  static __device__ __forceinline__ unsigned warp() {
    return kThreads == cuda::kWarp ? 0 : threadIdx.x / cuda::kWarp;
  }
  static __device__ __forceinline__ unsigned warp_row() {
    return warp() % kShape.row_warps * kStrips * kStripRows;
  }
  static __device__ __forceinline__ unsigned warp_column() {
    return warp() / kShape.row_warps % kShape.column_warps * kWidth;
  }
  static __device__ __forceinline__ unsigned depth_warp() {
    return kShape.depth_warps == 1 ? 0 : warp();
  }

  static __device__ __forceinline__ void sync() {
    kThreads == cuda::kWarp ? __syncwarp() : __syncthreads();
  }

  __device__ __forceinline__ unsigned stage_address(int stage) const {
    return stages_ + stage * kMemory.stage_bytes;
  }

  __device__ __forceinline__ TileItem& item(unsigned number) const {
    return reinterpret_cast<TileItem*>(shared_)[number % (2 * kItemsAtOnce)];
  }

  /// Points the copies at the next item.
  __device__ __forceinline__ void open_next() {
    if (__builtin_expect(opened_ % kItemsAtOnce == 0, 0)) {
      find_items<A, B>(p_, kShape.rows, kShape.columns, opened_, &item(0));
      sync();
    }
    const TileItem next = item(opened_++);
    a_ = next.a + A::own_offset(p_.a);
    b_ = next.b + B::own_offset(p_.b);
    rows_ = next.to.rows;
    columns_ = next.to.columns;
    step_ = next.first_step;
    end_ = next.end_step;
  }

  __device__ __forceinline__ void fetch(int stage) {
    history_ <<= 8U;
    if (step_ < end_) {
      const auto [term, k] = p_.steps.template locate<kShape.depth>(p_.nest, step_);
      const unsigned tile = stage_address(stage);
      const int depth = p_.steps.depth - k;
      history_ |= A::start(p_.a, a_ + 2 * term.a + A::offset(p_.a, 0, k), rows_, depth, tile);
      history_ |=
          B::start(p_.b, b_ + 2 * term.b + B::offset(p_.b, 0, k), columns_, depth, tile + A::kBytes)
          << 4U;
      if (++step_ == end_) {
        history_ |= kEndsItem;
        open_next();
      }
    }
    cuda::commit_copies();
  }

  /// Also waits until every warp is done with the stage before.
  __device__ __forceinline__ void await(int stage, unsigned history) const {
    cuda::await_copies<kStages - 2>(kStages);
    unsigned char* tile = shared_ + kMemory.stages + stage * kMemory.stage_bytes;
    if (!p_.a.aligned) A::align(tile, history & ~kEndsItem);
    if (!p_.b.aligned) B::align(tile + A::kBytes, history >> 4U);
    sync();
  }

  __device__ __forceinline__ void multiply(int stage, Sums& sums) const {
    constexpr int kOwnDepth = kShape.depth / kShape.depth_warps;
    const unsigned tile = stage_address(stage);
#pragma unroll
    for (int d = 0; d < kOwnDepth; d += 16) {
      const int depth = depth_warp() * kOwnDepth + d;
      unsigned a[kStrips][4];
#pragma unroll
      for (int i = 0; i < kStrips; ++i)
        A::template load<kA>(a[i], tile, warp_row() + i * kStripRows, depth);
#pragma unroll
      for (int j = 0; j < kWidth / 8; j += 2) {
        unsigned b[4];
        B::template load<kB>(b, tile + A::kBytes, warp_column() + 8 * j, depth);
#pragma unroll
        for (int i = 0; i < kStrips; ++i) {
          cuda::multiply_add<Stored>(sums[i][j], a[i], b[0], b[1]);
          cuda::multiply_add<Stored>(sums[i][j + 1], a[i], b[2], b[3]);
        }
      }
    }
  }

  /// Into the first of the warps that share the depth.
  __device__ __forceinline__ void join_depths(Sums& sums) const {
    static_assert(kShape.row_warps * kShape.column_warps == 1);
    constexpr int kQuads = kStrips * kWidth / 8;
    auto* slots =
        reinterpret_cast<float4*>(shared_ + kMemory.depth_sums) + threadIdx.x % cuda::kWarp;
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
    for (int q = 0; q < (kShape.depth_warps - 1) * kQuads; ++q) {
      float(&quad)[4] = sums[q % kStrips][q % kQuads / kStrips];
      const float4 other = slots[q * cuda::kWarp];
      quad[0] += other.x, quad[1] += other.y, quad[2] += other.z, quad[3] += other.w;
    }
  }

  /// Leaves zeros in `sums`.
  __device__ __forceinline__ void deliver(Destination tile, Sums& sums) const {
    if constexpr (kShape.depth_warps > 1) join_depths(sums);
#pragma unroll 1
    for (int i = 0; i < kStrips; ++i) {
      if (depth_warp() == 0) {
        Strip<Stored, kWidth>::write(
            p_.results, p_.results.moved(tile, warp_row() + i * kStripRows, warp_column()), sums[0],
            shared_ + kMemory.strips + warp() * strip_bytes(kWidth));
      }
      drop_first_strip(sums);
    }
  }

  const TilesParams<Stored>& p_;
  unsigned char* shared_;
  unsigned stages_ = cuda::per_lane(cuda::shared_address(shared_ + kMemory.stages));

  // What the next copies will bring.
  unsigned opened_ = 0;
  int step_ = 0;
  int end_ = 0;
  int rows_ = 0;  ///< from the tile's first to the matrix's end
  int columns_ = 0;
  const char* a_ = nullptr;
  const char* b_ = nullptr;
  /// A byte for each of the latest steps: how far off their alignment b and a were, and kEndsItem.
  unsigned history_ = 0;
};

template <class Stored, int Which, bool kAcrossA, bool kAcrossB>
__global__ void __launch_bounds__(kTileShapes[Which].threads(), kTileShapes[Which].most_blocks)
multiply_tiles(const __grid_constant__ TilesParams<Stored> params) {
  extern __shared__ __align__(16) unsigned char tiles_memory[];
  TileBlock<Stored, Which, kAcrossA, kAcrossB>(params, tiles_memory).run();
}

template <class Stored>
void launch(const Job& job, const Tiles& tiles) {
  constexpr auto kKernels = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{multiply_tiles<Stored, I / 4, I / 2 % 2 == 1, I % 2 == 1>...};
  }
  (std::make_integer_sequence<int, 4 * kTileShapes.size()>{});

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
      .column_tiles = SmallDivisor(column_tiles),
      .row_tiles = SmallDivisor(row_tiles),
      .matrices = SmallDivisor(matrices),
      .nest = {product.batch, product.summed}};
  cuda::Launcher(job.context)(kKernels[4 * tiles.shape + 2 * a.across + b.across],
                              {.blocks = tiles.blocks,
                               .shared_bytes = TileMemory(shape, a.across, b.across).end,
                               .threads = shape.threads()},
                              params);
}

}  // namespace warpfuse::matmul_family
