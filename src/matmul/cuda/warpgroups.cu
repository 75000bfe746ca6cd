// The warpgroups kernel, for Hopper. One thread keeps a ring of stages filled through the copy
// engine. Two warpgroups take the block's items in turns, so that one multiplies while the other
// writes its tile.
#include "cuda/launch.cuh"
#include "cuda/tensor_map.cuh"
#include "cuda/warpgroup.cuh"
#include "matmul/cuda/kernels.hpp"
#include "matmul/cuda/steps.cuh"
#include "matmul/cuda/strip.cuh"

namespace warpfuse::matmul_family {
namespace {

using cuda::kWarp;
using cuda::kWarpgroup;

constexpr int kBox = Warpgroups::kBox;
constexpr int kTile = Warpgroups::kTile;
constexpr int kBoxBytes = 2 * kBox * kBox;
constexpr int kBoxes = kTile / kBox;  // of each factor in a stage
constexpr int kStages = 6;
constexpr int kTeams = 2;  // the warpgroups that multiply
constexpr int kThreads = (kTeams + 1) * kWarpgroup;

struct Buffers {
  struct Stage {
    unsigned char a[kBoxes][kBoxBytes];
    unsigned char b[kBoxes][kBoxBytes];
  } stages[kStages];
  unsigned char strips[kTeams * kWarpgroup / kWarp][strip_bytes(kTile)];
};
constexpr int kSharedBytes = sizeof(Buffers) + 2 * kStages * sizeof(std::uint64_t);

/// The steps of a and b here are not offsets, but the coordinates of their tensor maps' outer
/// axes, kAxisBits each.
template <class Stored>
struct Params {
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

/// Tiles go down a band of this many before they go along it, so that those in progress share
/// their factors in the L2 cache.
constexpr int kBand = 16;

#if __CUDA_ARCH__ >= 900

struct Shared : Buffers {
  cuda::Barrier filled[kStages];
  cuda::Barrier emptied[kStages];
};
static_assert(sizeof(Shared) == kSharedBytes);

struct Item {
  int split;
  int matrix;
  int row_tile;
  int column;
  Steps steps;

  template <class Stored>
  __device__ __forceinline__ Item(const Params<Stored>& p, int item) {
    const auto [outer, tile] = p.tiles.divide(item);
    const auto [band, within] = p.band_tiles.divide(tile);
    const int height = min(kBand, p.row_tiles - band * kBand);
    split = p.matrices.divide(outer).quotient;
    matrix = p.matrices.divide(outer).remainder;
    row_tile = band * kBand + within % height;
    column = within / height * kTile;
    steps = p.nest.to_matrix(matrix);
  }
};

/// One of a tile's boxes of rows.
struct RowBox {
  int row;
  bool exists;
  Steps steps;

  template <class Stored>
  __device__ __forceinline__ RowBox(const Params<Stored>& p, const Item& item, int which) {
    const auto [shared, box] = p.row_boxes.divide(item.row_tile * kBoxes + which);
    exists = shared < p.shared_size;
    row = exists ? box * kBox : static_cast<int>(p.results.rows);
    steps = item.steps;
    if (!exists) return;
    steps.out += shared * p.shared_strides.out;
    steps.a += shared * p.shared_strides.a;
  }
};

struct RingPlace {
  int stage = 0;
  int lap = 0;

  __device__ __forceinline__ void advance(int steps) {
    lap += (stage + steps) / kStages;
    stage = (stage + steps) % kStages;
  }
};

template <bool kAcross>
__device__ __forceinline__ void fetch_box(void* target, const CUtensorMap& map, int side, int k,
                                          std::int64_t axes, cuda::Barrier& barrier) {
  const auto axis = [&](int i) {
    return static_cast<int>(axes >> i * Warpgroups::kAxisBits) & ((1 << Warpgroups::kAxisBits) - 1);
  };
  cuda::copy_box(target, map, {kAcross ? side : k, kAcross ? k : side, axis(0), axis(1), axis(2)},
                 barrier);
}

template <class Stored, bool kAcrossA, bool kAcrossB>
__device__ __forceinline__ void fill_ring(const Params<Stored>& p, Shared& shared) {
  cuda::prefetch(p.a);
  cuda::prefetch(p.b);
  RingPlace ring;
  for (int index = blockIdx.x; index < p.items; index += gridDim.x) {
    const Item item(p, index);
    const RowBox boxes[kBoxes]{{p, item, 0}, {p, item, 1}};
    const int first = p.steps.first(item.split);
    const int end = first + p.steps.count(item.split);
    if (index == blockIdx.x) cuda::only_await_predecessor();
    for (int step = first; step < end; ++step, ring.advance(1)) {
      const auto [term, k] = p.steps.template locate<kBox>(p.nest, step);
      Buffers::Stage& stage = shared.stages[ring.stage];
      cuda::Barrier& filled = shared.filled[ring.stage];
      if (ring.lap > 0) shared.emptied[ring.stage].await(ring.lap - 1);
      filled.expect(sizeof stage);
#pragma unroll
      for (int i = 0; i < kBoxes; ++i) {
        fetch_box<kAcrossA>(stage.a[i], p.a, boxes[i].row, k, boxes[i].steps.a + term.a, filled);
        fetch_box<kAcrossB>(stage.b[i], p.b, item.column + i * kBox, k, item.steps.b + term.b,
                            filled);
      }
    }
  }
}

using Sums = float[kBoxes][kTile / 8][4];

template <class Stored, bool kAcrossA, bool kAcrossB>
__device__ __forceinline__ void start_step(const Buffers::Stage& stage, Sums& sums, bool adds) {
  const std::uint64_t a = cuda::matrix_descriptor(cuda::shared_address(stage.a), kBoxBytes);
  const std::uint64_t b = cuda::matrix_descriptor(cuda::shared_address(stage.b), kBoxBytes);
  // A descriptor counts 16 bytes.
  const auto to_depth = [](bool across, int k) { return (across ? 2 * kBox * k : 2 * k) / 16; };
  cuda::begin_products();
#pragma unroll
  for (int k = 0; k < kBox; k += 16) {
#pragma unroll
    for (int i = 0; i < kBoxes; ++i) {
      cuda::start_product<Stored, kAcrossA, kAcrossB>(
          sums[i], a + i * kBoxBytes / 16 + to_depth(kAcrossA, k), b + to_depth(kAcrossB, k),
          adds || k > 0);
    }
  }
  cuda::commit_products();
}

// Without turns, a team could mistake a stage's earlier lap for the one that it waits for.
__device__ __forceinline__ void await_turn(int team) {
  asm volatile("bar.sync %0, %1;" ::"r"(1 + team), "n"(kTeams * kWarpgroup) : "memory");
}
__device__ __forceinline__ void give_turn(int team) {
  asm volatile("bar.arrive %0, %1;" ::"r"(1 + team), "n"(kTeams * kWarpgroup) : "memory");
}

template <class Stored>
__device__ __forceinline__ void write_tile(const Params<Stored>& p, const Item& item, Sums& sums,
                                           unsigned char* staging) {
#pragma unroll 1
  for (int i = 0; i < kBoxes; ++i) {
    const RowBox box(p, item, i);
    const int row = box.row + threadIdx.x % kWarpgroup / kWarp * kStripRows;
    Strip<Stored, kTile>::write(
        p.results, {box.steps.out, item.split, item.matrix, row, item.column}, sums[0], staging);
    drop_first_strip(sums);
  }
}

template <class Stored, bool kAcrossA, bool kAcrossB>
__device__ __forceinline__ void drain_ring(const Params<Stored>& p, Shared& shared, int team) {
  const auto release = [&](int stage) {
    if (threadIdx.x % kWarp == 0) shared.emptied[stage].arrive();
  };
  cuda::await_predecessor();
  Sums sums{};
  RingPlace ring;
  for (int index = blockIdx.x, turn = 0; index < p.items; index += gridDim.x, turn ^= 1) {
    const int steps = p.steps.count(Item(p, index).split);
    if (turn != team) {
      ring.advance(steps);
      continue;
    }
    if (index != blockIdx.x) await_turn(team);
    int before = 0;
    for (int step = 0; step < steps; ++step, ring.advance(1)) {
      shared.filled[ring.stage].await(ring.lap);
      start_step<Stored, kAcrossA, kAcrossB>(shared.stages[ring.stage], sums, step > 0);
      cuda::await_products<1>();
      if (step > 0) release(before);
      before = ring.stage;
    }
    if (index + gridDim.x < p.items) give_turn(team ^ 1);
    cuda::await_products<0>();
    cuda::pin(sums[0]);
    cuda::pin(sums[1]);
    release(before);
    write_tile(p, Item(p, index), sums, shared.strips[threadIdx.x / kWarp]);
  }
}

#endif

template <class Stored, bool kAcrossA, bool kAcrossB>
__global__ void __launch_bounds__(kThreads, 1)
multiply_in_warpgroups([[maybe_unused]] const __grid_constant__ Params<Stored> p) {
#if __CUDA_ARCH__ >= 900
  extern __shared__ __align__(1024) unsigned char warpgroups_memory[];
  Shared& shared = *reinterpret_cast<Shared*>(warpgroups_memory);
  if (threadIdx.x == 0) {
    for (cuda::Barrier& barrier : shared.filled) barrier.open(1);
    for (cuda::Barrier& barrier : shared.emptied) barrier.open(kWarpgroup / kWarp);
  }
  __syncthreads();
  // The shuffle tells the compiler that a warp's lanes agree.
  const int team = __shfl_sync(~0U, threadIdx.x / kWarpgroup, 0);
  if (team == kTeams) {
    cuda::give_registers<56>();
    if (threadIdx.x % kWarpgroup == 0) fill_ring<Stored, kAcrossA, kAcrossB>(p, shared);
  } else {
    cuda::take_registers<224>();
    drain_ring<Stored, kAcrossA, kAcrossB>(p, shared, team);
  }
#endif
}

/// Maps a factor, and replaces its strides in `product`'s batch and summed by steps of coordinates.
CUtensorMap map_factor(Product& product, Product::Slot slot, const Lines& lines) {
  constexpr std::uint64_t kUnused = 16;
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
  return cuda::tensor_map(array, kBox);
}

}  // namespace

template <class Stored>
void launch(const Job& job, const Warpgroups& warpgroups) {
  Product product = job.product;
  const Lines a = lines_of(product, kA);
  const Lines b = lines_of(product, kB);
  const CUtensorMap a_map = map_factor(product, kA, a);
  const CUtensorMap b_map = map_factor(product, kB, b);
  Dim shared{1, {}};
  Loop batch;
  for (int d = 0; d < product.batch.size(); ++d) {
    if (d == warpgroups.shared_dimension) {
      shared = product.batch[d];
    } else {
      batch.push_back(product.batch[d]);
    }
  }
  const auto row_boxes = static_cast<int>(ceil_div(product.rows.size, kBox));
  const auto row_tiles = static_cast<int>(ceil_div(row_boxes * shared.size, kBoxes));
  const auto column_tiles = static_cast<int>(ceil_div(product.columns.size, kTile));
  const auto matrices = static_cast<int>(iteration_count(batch));
  const Params<Stored> params{
      .a = a_map,
      .b = b_map,
      .results = {job.product, job.partials},
      .steps = {product, kBox, job.splits},
      .items = row_tiles * column_tiles * matrices * static_cast<int>(job.splits),
      .row_tiles = row_tiles,
      .shared_size = static_cast<int>(shared.size),
      .shared_strides = {shared.strides[kOut], shared.strides[kA], 0},
      .row_boxes = SmallDivisor(row_boxes),
      .band_tiles = SmallDivisor(kBand * column_tiles),
      .tiles = SmallDivisor(row_tiles * column_tiles),
      .matrices = SmallDivisor(matrices),
      .nest = {batch, product.summed}};

  constexpr void (*kKernels[2][2])(Params<Stored>){
      {multiply_in_warpgroups<Stored, false, false>, multiply_in_warpgroups<Stored, false, true>},
      {multiply_in_warpgroups<Stored, true, false>, multiply_in_warpgroups<Stored, true, true>}};
  const cuda::Launcher launcher(job.context);
  launcher(kKernels[a.across][b.across],
           {.blocks = std::min(params.items, launcher.traits().multiprocessors),
            .shared_bytes = kSharedBytes,
            .threads = kThreads},
           params);
}

template void launch<Half>(const Job&, const Warpgroups&);
template void launch<BFloat16>(const Job&, const Warpgroups&);

}  // namespace warpfuse::matmul_family
