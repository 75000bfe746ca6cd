// A block's matrices keep their layout in shared memory, where nothing is aligned. So a lane loads
// its fragments element by element.
#include "core/element_access.hpp"
#include "cuda/async_copy.cuh"
#include "cuda/launch.cuh"
#include "cuda/mma.cuh"
#include "matmul/cuda/whole.hpp"

namespace warpfuse::matmul_family {
namespace {

using Bits = std::uint16_t;
constexpr int kPack = cuda::kPackWidth<Bits>;

/// One operand. Out's sides are its rows and columns; a factor's second is the depth.
struct Matrices {
  Bits* data;
  int size;
  int strides[2];
  int region;
};

struct WholeParams {
  Matrices operands[3];
  int rows;
  int columns;
  int depth;
  float alpha;
  int per_block;
  std::int64_t count;
  SmallDivisor row_tiles;
  SmallDivisor column_tiles;
  int tiles;
};

/// A block's matrices of one operand. Its copy in shared memory is aligned like it.
struct Run {
  Bits* global;
  Bits* staged;
  int length;

  __device__ __forceinline__ Run(const Matrices& all, std::int64_t first, int count)
      : global(all.data + first * all.size), length(count * all.size) {
    extern __shared__ __align__(16) unsigned char whole_memory[];
    staged = reinterpret_cast<Bits*>(whole_memory + all.region +
                                     reinterpret_cast<std::uintptr_t>(global) % cuda::kPackBytes);
  }

  /// Shares out the places of the whole packs, and of the elements before and after them.
  template <class OfPack, class OfElement>
  __device__ __forceinline__ void for_each(const OfPack& of_pack,
                                           const OfElement& of_element) const {
    const int head = -static_cast<int>(reinterpret_cast<std::uintptr_t>(global) / 2) & (kPack - 1);
    const int tail = head + (max(length - head, 0) & -kPack);
    const int thread = static_cast<int>(threadIdx.x);
#pragma unroll 4
    for (int at = head + thread * kPack; at < tail; at += blockDim.x * kPack) of_pack(at);
    const int at = thread < kPack ? thread : tail + thread - kPack;
    if (at < length && (thread >= kPack || thread < head)) of_element(at);
  }
};

/// A lane's four steps along the depth of one line, as two pairs. Past the depth they are zeros.
__device__ __forceinline__ uint2 load_steps(const Bits* first, int stride, int left) {
  unsigned steps[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) steps[i] = i < left ? first[i * stride] : 0;
  return {steps[0] | steps[1] << 16, steps[2] | steps[3] << 16};
}

template <class Stored, int Strips, int Squares>
__device__ __forceinline__ void multiply_tile(const WholeParams& p, const Bits* a, const Bits* b,
                                              Bits* out, int first_row, int first_column) {
  const int line = threadIdx.x % cuda::kWarp / 4;
  const int quarter = threadIdx.x % 4;
  const int(&a_strides)[2] = p.operands[Product::kA].strides;
  const int(&b_strides)[2] = p.operands[Product::kB].strides;
  // Past the edges the last line repeats, for sums that are dropped.
  const Bits* rows[2 * Strips];
  const Bits* columns[Squares];
#pragma unroll
  for (int i = 0; i < 2 * Strips; ++i)
    rows[i] = a + min(first_row + 8 * i + line, p.rows - 1) * a_strides[0];
#pragma unroll
  for (int j = 0; j < Squares; ++j)
    columns[j] = b + min(first_column + 8 * j + line, p.columns - 1) * b_strides[0];

  float sums[Strips][Squares][4] = {};
#pragma unroll 1
  for (int done = 0; done < p.depth; done += 16) {
    // A product may take the depth in any order. Lanes eight apart share few banks, at any stride,
    // so two products together take 32 where there are more than 16.
    const int pair = done & -32;
    const int k = p.depth - pair > 16 ? pair + 8 * quarter + (done - pair) / 4 : done + 4 * quarter;
    unsigned strips[Strips][4];
#pragma unroll
    for (int i = 0; i < 2 * Strips; ++i) {
      const uint2 pairs = load_steps(rows[i] + k * a_strides[1], a_strides[1], p.depth - k);
      strips[i / 2][i % 2] = pairs.x;
      strips[i / 2][i % 2 + 2] = pairs.y;
    }
#pragma unroll
    for (int j = 0; j < Squares; ++j) {
      const uint2 pairs = load_steps(columns[j] + k * b_strides[1], b_strides[1], p.depth - k);
#pragma unroll
      for (int i = 0; i < Strips; ++i)
        cuda::multiply_add<Stored>(sums[i][j], strips[i], pairs.x, pairs.y);
    }
  }

  const int column = first_column + 2 * quarter;
#pragma unroll
  for (int i = 0; i < 2 * Strips; ++i) {
    const int row = first_row + 8 * i + line;
    if (row >= p.rows) break;
    Bits* results = out + row * p.columns + column;
#pragma unroll
    for (int e = 0; e < 2 * Squares; ++e) {
      const int ahead = e / 2 * 8 + e % 2;
      if (column + ahead < p.columns)
        results[ahead] = convert<Stored>(p.alpha * sums[i / 2][e / 2][i % 2 * 2 + e % 2]).bits;
    }
  }
}

template <class Stored, int Strips, int Squares>
__global__ void __launch_bounds__(cuda::kBlock, Strips > 2 ? 2 : 3)
multiply_whole(const __grid_constant__ WholeParams p) {
  using enum Product::Slot;
  const std::int64_t first = std::int64_t{blockIdx.x} * p.per_block;
  const auto count = static_cast<int>(std::min<std::int64_t>(p.per_block, p.count - first));
  const Run out(p.operands[kOut], first, count);
  const Run a(p.operands[kA], first, count);
  const Run b(p.operands[kB], first, count);
  cuda::await_predecessor();

  Bits edges[2] = {};
  int edge_places[2] = {-1, -1};
  const auto fetch = [&](const Run& run, int which) {
    run.for_each(
        [&](int at) {
          cuda::copy_async(cuda::shared_address(run.staged + at), run.global + at, true);
        },
        [&](int at) { edges[which] = run.global[edge_places[which] = at]; });
  };
  fetch(a, 0);
  fetch(b, 1);
  if (edge_places[0] >= 0) a.staged[edge_places[0]] = edges[0];
  if (edge_places[1] >= 0) b.staged[edge_places[1]] = edges[1];
  cuda::commit_copies();
  cuda::await_copies<0>(0);
  __syncthreads();

#pragma unroll 1
  for (int item = threadIdx.x / cuda::kWarp; item < count * p.tiles;
       item += blockDim.x / cuda::kWarp) {
    const auto [rest, column_tile] = p.column_tiles.divide(item);
    const auto [matrix, row_tile] = p.row_tiles.divide(rest);
    multiply_tile<Stored, Strips, Squares>(p, a.staged + matrix * p.operands[kA].size,
                                           b.staged + matrix * p.operands[kB].size,
                                           out.staged + matrix * p.operands[kOut].size,
                                           row_tile * 16 * Strips, column_tile * 8 * Squares);
  }
  __syncthreads();

  out.for_each(
      [&](int at) {
        *reinterpret_cast<uint4*>(out.global + at) =
            *reinterpret_cast<const uint4*>(out.staged + at);
      },
      [&](int at) { out.global[at] = out.staged[at]; });
}

template <class Stored>
auto kernel_for(int tile) {
  return [&]<int... I>(std::integer_sequence<int, I...>) {
    return std::array{multiply_whole<Stored, kWarpTiles[I].strips, kWarpTiles[I].squares>...}[tile];
  }
  (std::make_integer_sequence<int, kWarpTiles.size()>{});
}

}  // namespace

void launch_whole(const Context& context, const Product& product, const Whole& whole) {
  const Dim& batch = product.batch[0];
  const auto matrices = [&](Product::Slot slot, const Dim& first, const Dim& second) {
    return Matrices{product.operand_in(slot).as<Bits>(),
                    static_cast<int>(batch.strides[slot]),
                    {static_cast<int>(first.strides[slot]), static_cast<int>(second.strides[slot])},
                    whole.regions[slot]};
  };
  const WholeParams params{{matrices(Product::kOut, product.rows, product.columns),
                            matrices(Product::kA, product.rows, product.depth),
                            matrices(Product::kB, product.columns, product.depth)},
                           static_cast<int>(product.rows.size),
                           static_cast<int>(product.columns.size),
                           static_cast<int>(product.depth.size),
                           static_cast<float>(product.alpha.re),
                           whole.matrices,
                           batch.size,
                           SmallDivisor(whole.row_tiles),
                           SmallDivisor(whole.column_tiles),
                           whole.row_tiles * whole.column_tiles};
  const cuda::Launcher launch(context);
  launch(product.dtype() == DType::f16 ? kernel_for<Half>(whole.tile)
                                       : kernel_for<BFloat16>(whole.tile),
         {.blocks = ceil_div(batch.size, whole.matrices),
          .shared_bytes = whole.regions.back(),
          .threads = whole.warps * cuda::kWarp},
         params);
}

}  // namespace warpfuse::matmul_family
