// Copies a dense operand to another dtype or layout, through a tile in shared memory, so that both
// the reads and the writes run along memory.
#include "core/offset_range.hpp"
#include "cuda/clear.cuh"
#include "cuda/strided_copy.hpp"
#include "sparse/cuda/batch.cuh"
#include "sparse/cuda/elements.cuh"
#include "sparse/cuda/kernels.hpp"

namespace warpfuse::sparse_family {
namespace {

constexpr int kEach = 4;
constexpr int kTileLog2 = 10;
static_assert(kEach * kBlock == 1 << kTileLog2);

struct CopyParams {
  Dense from;
  Dense to;
  std::int64_t rows;
  std::int64_t from_columns;
  std::int64_t to_columns;
  int columns_log2;  ///< of a tile
  Divisor by_column_tiles;
  Divisor by_row_tiles;
  BatchIndexer batch;
};

struct Spot {
  int row;
  int column;
};

/// This thread's i-th element of a tile.
__device__ __forceinline__ Spot spot_in(const Dense& array, int columns_log2, int i) {
  const int element = i * kBlock + threadIdx.x;
  const int rows_log2 = kTileLog2 - columns_log2;
  if (abs(array.column_stride) <= abs(array.row_stride))
    return {element >> columns_log2, element & ((1 << columns_log2) - 1)};
  return {element & ((1 << rows_log2) - 1), element >> rows_log2};
}

template <class To>
__global__ void __launch_bounds__(kBlock)
copy_tile(const __grid_constant__ CopyParams p) {
  using T = Computed<To>;
  __shared__ T tile[(1 << kTileLog2) + kWarp];
  const auto slot = [&](Spot spot) {
    const int element = (spot.row << p.columns_log2) + spot.column;
    return element + element / kWarp;
  };
  const auto [rest, column_tile] = p.by_column_tiles.divide(blockIdx.x);
  const auto [matrix, row_tile] = p.by_row_tiles.divide(rest);
  const Offsets offsets = offsets_of(p.batch, matrix);
  const std::int64_t first_row = row_tile << (kTileLog2 - p.columns_log2);
  const std::int64_t first_column = column_tile << p.columns_log2;
  const auto offset = [&](const Dense& array, Spot spot) {
    return (first_row + spot.row) * array.row_stride +
           (first_column + spot.column) * array.column_stride;
  };
  const auto within = [&](Spot spot, std::int64_t columns) {
    return first_row + spot.row < p.rows && first_column + spot.column < columns;
  };
  cuda::await_predecessor();

  visit_stored(p.from.dtype, [&]<class From>(Tag<From>) {
    // Without 64-bit types, JAX rounds an integer x to the values' precision.
    if constexpr (kReadableAs<From, T> || std::is_integral_v<From>) {
      From stored[kEach] = {};
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        const Spot spot = spot_in(p.from, p.columns_log2, i);
        if (within(spot, p.from_columns))
          stored[i] = load(p.from.as<From>() + offsets[kIn] + offset(p.from, spot));
      }
#pragma unroll
      for (int i = 0; i < kEach; ++i)
        tile[slot(spot_in(p.from, p.columns_log2, i))] = convert<T>(stored[i]);
    }
  });
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const Spot spot = spot_in(p.to, p.columns_log2, i);
    if (within(spot, p.to_columns))
      store(p.to.as<To>() + offsets[kOut] + offset(p.to, spot), convert<To>(tile[slot(spot)]));
  }
}

/// For one that neither converts nor pads.
cuda::StridedCopy as_strided_copy(const Copy& copy) {
  Loop loop{{copy.to_columns, {copy.to.column_stride, copy.from.column_stride}},
            {copy.rows, {copy.to.row_stride, copy.from.row_stride}}};
  for (const Dim& dim : copy.batch)
    loop.push_back({dim.size, {dim.strides[kOut], dim.strides[kIn]}});
  return {{copy.to.data, copy.to.dtype},
          {copy.from.data, copy.from.dtype},
          folded_in_memory_order(loop, 1)};
}

}  // namespace

void run(const Context& context, const Copy& copy) {
  if (copy.from.dtype == copy.to.dtype && copy.from_columns == copy.to_columns)
    return cuda::launch_copy(context, as_strided_copy(copy));
  // Square where it can be, and otherwise as long as the matrix is thin.
  const int columns_log2 = std::min(ceil_log2(copy.to_columns),
                                    std::max(kTileLog2 / 2, kTileLog2 - ceil_log2(copy.rows)));
  const std::int64_t column_tiles = ceil_div(copy.to_columns, 1 << columns_log2);
  const std::int64_t row_tiles = ceil_div(copy.rows, 1 << (kTileLog2 - columns_log2));
  const CopyParams params{copy.from,
                          copy.to,
                          copy.rows,
                          copy.from_columns,
                          copy.to_columns,
                          columns_log2,
                          Divisor(column_tiles),
                          Divisor(row_tiles),
                          BatchIndexer(copy.batch)};
  visit_inexact(copy.to.dtype, [&]<class To>(Tag<To>) {
    cuda::Launcher{context}(copy_tile<To>, {column_tiles * row_tiles * iteration_count(copy.batch)},
                            params);
  });
}

void fill_with_zeros(const Context& context, const Dense& dense, std::int64_t rows,
                     std::int64_t columns, const Loop& batch) {
  OffsetRange range;
  range.extend(rows, dense.row_stride);
  range.extend(columns, dense.column_stride);
  for (const Dim& dim : batch) range.extend(dim.size, dim.strides[kOut]);
  const std::int64_t elements = rows * columns * iteration_count(batch);
  const std::int64_t bytes = elements * itemsize(dense.dtype);
  void* start = dense.advanced(range.lowest).data;
  if (range.highest - range.lowest + 1 == elements &&
      (reinterpret_cast<std::uintptr_t>(start) | bytes) % cuda::kPackBytes == 0) {
    return cuda::clear(cuda::Launcher(context), start, bytes);
  }
  run(context, Copy{{{nullptr, dense.dtype}}, dense, rows, 0, columns, batch});
}

}  // namespace warpfuse::sparse_family
