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
  bool contiguous;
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
  unsigned kept[kEach];  ///< a bit for each lane
  int warp_count = 0;

  __device__ __forceinline__ Elements(const SparsifyParams& p, std::int64_t tile,
                                      const Offsets& offsets)
      : first(tile * kTileElements + threadIdx.x / kWarp * kEach * kWarp + threadIdx.x % kWarp) {
    const Stored* matrix = p.dense.as<Stored>() + offsets[kOut];
    Stored stored[kEach] = {};
    const int left = static_cast<int>(clamped(p.elements - first, 0, kTileElements));
    if (p.contiguous && left >= kEach * kWarp) {
#pragma unroll
      for (int i = 0; i < kEach; ++i) stored[i] = load(matrix + first + i * kWarp);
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

/// A block for each matrix, and a run of tiles for each warp.
__global__ void __launch_bounds__(kBlock)
add_up_counts(const __grid_constant__ SparsifyParams p) {
  constexpr int kAtOnce = 16;
  std::int64_t* counts = p.offsets + blockIdx.x * (p.tiles + 1);
  const int lane = threadIdx.x % kWarp;
  const std::int64_t run = ceil_div(p.tiles, kWarpsPerBlock);
  const std::int64_t begin = min(threadIdx.x / kWarp * run, p.tiles);
  const std::int64_t end = min(begin + run, p.tiles);
  const auto for_each_count = [&](const auto& visit) {
    for (std::int64_t first = begin; first < end; first += kAtOnce * kWarp) {
      std::int64_t* own = counts + first + lane;
      const auto left = static_cast<int>(min(end - first, std::int64_t{kAtOnce * kWarp})) - lane;
      int found[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        found[i] = i * kWarp < left ? static_cast<int>(own[i * kWarp]) : 0;
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        visit(found[i], i * kWarp < left ? own + i * kWarp : nullptr);
    }
  };
  cuda::await_predecessor();
  std::int64_t own = 0;
  for_each_count([&](int count, std::int64_t*) { own += count; });
  std::int64_t total = sum_of_warps(cuda::warp_sum(own), threadIdx.x / kWarp);
  for_each_count([&](int count, std::int64_t* place) {
    const int through = cuda::warp_running_sum(count);
    if (place != nullptr) *place = total + (through - count);
    total += cuda::shuffle(through, kWarp - 1);
  });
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
  const std::int64_t warp_first = own.first - lane;
  const std::int64_t first_column = p.by_columns.divide(warp_first).remainder;
  const bool starts_row =
      entries.format == Format::csr &&
      (first_column == 0 || first_column + kEach * kWarp > entries.column_count);

  // Most elements are 0, so a warp lists the others before it works on them.
  __shared__ std::uint16_t lists[kWarpsPerBlock][kEach * kWarp];
  std::uint16_t* list = lists[threadIdx.x / kWarp];
  int listed = 0;
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const int place = listed + __popc(own.kept[i] & ((1U << lane) - 1));
    listed += __popc(own.kept[i]);
    if ((own.kept[i] >> lane & 1U) != 0) list[place] = i * kWarp + lane;
    if (!starts_row) continue;
    const auto [row, column] = p.by_columns.divide(own.number(i));
    if (column == 0 && row < entries.row_count)
      entries.rows.set(row, min(before + place, entries.count));
  }
  __syncwarp();
  for (int place = lane; place < listed && before + place < entries.count; place += kWarp) {
    const std::int64_t entry = before + place;
    const auto [row, column] = p.by_columns.divide(warp_first + list[place]);
    const Stored element = load(p.dense.as<Stored>() + offsets[kOut] + row * p.dense.row_stride +
                                column * p.dense.column_stride);
    const auto value = p.dense.apply_signs(convert<Computed<Stored>>(element));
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
                        dense.column_stride == 1 && dense.row_stride == entries.column_count,
                        tiles,
                        offsets.as<std::int64_t>(),
                        Divisor(std::max<std::int64_t>(tiles, 1)),
                        Divisor(std::max<std::int64_t>(entries.column_count, 1)),
                        BatchIndexer(problem.batch)};
  visit_inexact(dense.dtype, [&]<class Stored>(Tag<Stored>) {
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
