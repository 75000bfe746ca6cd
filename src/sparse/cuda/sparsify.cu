// Dense to sparse, in three steps: count the nonzeros of each tile of elements, turn the counts
// into offsets, and read each tile again to write its entries there.
#include "core/dispatch.hpp"
#include "core/scratch.hpp"
#include "cuda/launch.cuh"
#include "cuda/warp.cuh"
#include "sparse/cuda/batch.cuh"
#include "sparse/cuda/elements.cuh"
#include "sparse/cuda/scratch.hpp"

namespace warpfuse::sparse_family {
namespace {

using cuda::kWarpsPerBlock;

constexpr int kEach = kElementsPerThread;

struct SparsifyParams {
  Entries entries;
  Values values;
  Dense dense;
  Indices count;
  std::int64_t elements;
  bool flat;  ///< `column_stride` also leads from one row to the next
  std::int64_t tiles;
  std::int64_t* offsets;  ///< tiles + 1 for each matrix
  Divisor by_blocks;      ///< of a matrix
  Divisor by_columns;
  BatchIndexer batch;
};

/// A thread's elements: each warp has a run of neighbours, in row-major order.
template <class Stored>
struct Elements {
  std::int64_t first;
  Stored stored[kEach] = {};
  unsigned kept[kEach];  ///< a bit for each lane
  int warp_count = 0;

  __device__ __forceinline__ Elements(const SparsifyParams& p, std::int64_t tile,
                                      const Offsets& offsets)
      : first(tile * kTileElements + threadIdx.x / kWarp * kEach * kWarp + threadIdx.x % kWarp) {
    const Stored* matrix = p.dense.as<Stored>() + offsets[kOut];
    const int left = static_cast<int>(clamped(p.elements - first, 0, kTileElements));
    if (p.flat) {
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        if (i * kWarp < left) stored[i] = load(matrix + number(i) * p.dense.column_stride);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        const auto [row, column] = p.by_columns.divide(number(i));
        if (i * kWarp < left)
          stored[i] = load(matrix + row * p.dense.row_stride + column * p.dense.column_stride);
      }
    }
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      kept[i] = __ballot_sync(cuda::kAllLanes, is_nonzero(convert<Computed<Stored>>(stored[i])));
      warp_count += __popc(kept[i]);
    }
  }

  __device__ __forceinline__ std::int64_t number(int i) const { return first + i * kWarp; }

  template <class T>
  static __device__ __forceinline__ bool is_nonzero(T value) {
    if constexpr (kIsComplex<T>) {
      return value.re != 0 || value.im != 0;
    } else {
      return value != 0;
    }
  }
};

/// Of the given counts of the block's first `warps` warps. The last lane's count stands for a warp.
template <class Count>
__device__ __forceinline__ Count sum_of_warps(Count count, int warps) {
  __shared__ Count counts[kWarpsPerBlock];
  if (threadIdx.x % kWarp == kWarp - 1) counts[threadIdx.x / kWarp] = count;
  __syncthreads();
  Count sum = 0;
#pragma unroll
  for (int warp = 0; warp < kWarpsPerBlock; ++warp) sum += warp < warps ? counts[warp] : 0;
  return sum;
}

template <class Stored>
__global__ void __launch_bounds__(kBlock)
count_tiles(const __grid_constant__ SparsifyParams p) {
  const auto [matrix, tile] = p.by_blocks.divide(blockIdx.x);
  const Offsets offsets = offsets_of(p.batch, matrix);
  cuda::await_predecessor();
  const int count = sum_of_warps(Elements<Stored>(p, tile, offsets).warp_count, kWarpsPerBlock);
  if (threadIdx.x == 0) p.offsets[matrix * (p.tiles + 1) + tile] = count;
}

/// A block for each matrix, and a run of tiles for each thread.
__global__ void __launch_bounds__(kBlock)
add_up_counts(const __grid_constant__ SparsifyParams p) {
  std::int64_t* counts = p.offsets + blockIdx.x * (p.tiles + 1);
  const std::int64_t run = ceil_div(p.tiles, kBlock);
  const std::int64_t begin = min(threadIdx.x * run, p.tiles);
  const std::int64_t end = min(begin + run, p.tiles);
  cuda::await_predecessor();
  std::int64_t own = 0;
#pragma unroll 16
  for (std::int64_t tile = begin; tile < end; ++tile) own += counts[tile];
  const std::int64_t in_warp = cuda::warp_running_sum(own);
  std::int64_t total = sum_of_warps(in_warp, threadIdx.x / kWarp) + in_warp - own;
#pragma unroll 16
  for (std::int64_t tile = begin; tile < end; ++tile) {
    const std::int64_t count = counts[tile];
    counts[tile] = total;
    total += count;
  }
  if (threadIdx.x < kBlock - 1) return;
  counts[p.tiles] = total;
  const std::int64_t most = p.count.width == 4 ? INT32_MAX : INT64_MAX;
  p.count.advanced(offsets_of(p.batch, blockIdx.x)[kIn]).set(0, min(total, most));
}

/// The padding, and the starts of rows that have no element.
template <class Stored>
__device__ __forceinline__ void write_rest(const SparsifyParams& p, const Entries& entries,
                                           Stored* values, std::int64_t tile, std::int64_t total) {
  for (int i = 0; i < kEach; ++i) {
    const std::int64_t entry = tile * kTileElements + i * kBlock + threadIdx.x;
    if (entries.format == Format::csr && p.elements == 0 && entry < entries.row_count)
      entries.rows.set(entry, 0);
    if (entry < total || entry >= entries.count) continue;
    store(values + entry * p.values.stride, Stored{});
    entries.columns.set(entry, 0);
    if (entries.format == Format::coo) entries.rows.set(entry, 0);
  }
  if (entries.format == Format::csr && tile == 0 && threadIdx.x == 0)
    entries.rows.set(entries.row_count, min(total, entries.count));
}

/// The blocks after a matrix's tiles write the rest.
template <class Stored>
__global__ void __launch_bounds__(kBlock)
write_entries(const __grid_constant__ SparsifyParams p) {
  const auto [matrix, tile] = p.by_blocks.divide(blockIdx.x);
  const Offsets offsets = offsets_of(p.batch, matrix);
  const Entries entries = p.entries.advanced(offsets[kRows], offsets[kColumns]);
  Stored* values = p.values.as<Stored>() + offsets[kValues];
  cuda::await_predecessor();
  std::int64_t before = p.offsets[matrix * (p.tiles + 1) + min(tile, p.tiles)];
  if (tile >= p.tiles) return write_rest(p, entries, values, tile - p.tiles, before);

  const Elements<Stored> own(p, tile, offsets);
  before += sum_of_warps(own.warp_count, threadIdx.x / kWarp);
  const int lane = threadIdx.x % kWarp;
  auto [row, column] = p.by_columns.divide(own.first);
#pragma unroll
  for (int i = 0; i < kEach; ++i, column += kWarp) {
    if (column >= entries.column_count) {
      const auto [rows_passed, rest] = p.by_columns.divide(column);
      row += rows_passed;
      column = rest;
    }
    const std::int64_t entry = before + __popc(own.kept[i] & ((1U << lane) - 1));
    before += __popc(own.kept[i]);
    if (column == 0 && entries.format == Format::csr && row < entries.row_count)
      entries.rows.set(row, min(entry, entries.count));
    if ((own.kept[i] >> lane & 1U) == 0 || entry >= entries.count) continue;
    const auto value = p.dense.apply_signs(convert<Computed<Stored>>(own.stored[i]));
    store(values + entry * p.values.stride, convert<Stored>(p.values.apply_signs(value)));
    entries.columns.set(entry, column);
    if (entries.format == Format::coo) entries.rows.set(entry, row);
  }
}

}  // namespace
}  // namespace warpfuse::sparse_family

namespace warpfuse::cuda {

using namespace sparse_family;

template <>
void solve(const Context& context, const Sparsifying& problem) {
  const Launcher launch(context);
  const Entries& entries = problem.entries;
  const Dense& dense = problem.dense;
  const std::int64_t matrices = iteration_count(problem.batch);
  const std::int64_t tiles = offsets_per_matrix(problem) - 1;
  const Scratch offsets(context, 8 * (tiles + 1) * matrices);
  SparsifyParams params{entries,
                        problem.values,
                        dense,
                        problem.count,
                        entries.row_count * entries.column_count,
                        dense.row_stride == entries.column_count * dense.column_stride,
                        tiles,
                        offsets.as<std::int64_t>(),
                        Divisor(std::max<std::int64_t>(tiles, 1)),
                        Divisor(std::max<std::int64_t>(entries.column_count, 1)),
                        BatchIndexer(problem.batch)};
  visit_values(dense.dtype, [&]<class Stored>(Tag<Stored>) {
    if (tiles > 0) launch(count_tiles<Stored>, {tiles * matrices}, params);
    launch(add_up_counts, {matrices}, params);
    if (entries.format == Format::coo && entries.count == 0) return;
    const std::int64_t rest = std::max(
        entries.count, entries.format == Format::csr && tiles == 0 ? entries.row_count : 0);
    const std::int64_t blocks = tiles + ceil_div(rest + 1, kTileElements);
    params.by_blocks = Divisor(blocks);
    launch(write_entries<Stored>, {blocks * matrices}, params);
  });
}

}  // namespace warpfuse::cuda
