// For kernels that walk entries in their own order: a block's entries, and the row of each.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/warp.cuh"
#include "sparse/cuda/elements.cuh"
#include "sparse/cuda/schedule.hpp"

namespace warpfuse::sparse_family {

/// Searches rows 0 to `last` with a whole warp, 32 probes at a time. Row 0 is taken to pass.
template <class Test>
__device__ __forceinline__ std::int64_t last_row_where(std::int64_t last, const Test& passes) {
  std::int64_t row = 0;
  for (std::int64_t left = last; left > 0;) {
    const std::int64_t gap = (left + kWarp - 1) >> cuda::kWarpLog2;
    const std::int64_t ahead = (threadIdx.x % kWarp + 1) * gap;
    const bool passed = ahead <= left && passes(row + ahead);
    const std::int64_t advance = __popc(__ballot_sync(cuda::kAllLanes, passed)) * gap;
    row += advance;
    left = min(left - advance, gap - 1);
  }
  return row;
}

/// Each warp has a run of neighbouring entries, and each lane every 32nd of those. A `Number` holds
/// any row or column that is in range.
template <int Each, class Number>
class TileOf {
 public:
  static constexpr int kEach = Each;
  static constexpr int kMost = kEach * kBlock;
  using Numbers = Number[kEach];

  /// At most `most` entries from `first` on, and none from `end` on.
  __device__ __forceinline__ TileOf(std::int64_t first, int most, std::int64_t end)
      : first_(first), size_(static_cast<int>(clamped(end - first, 0, most))) {}

  __device__ __forceinline__ int size() const { return size_; }
  /// Where in the tile this thread's i-th entry is.
  static __device__ __forceinline__ int place(int i) {
    return static_cast<int>(threadIdx.x / kWarp * kEach * kWarp + threadIdx.x % kWarp) + i * kWarp;
  }
  __device__ __forceinline__ bool has(int i) const { return i * kWarp < size_ - place(0); }
  __device__ __forceinline__ std::int64_t entry(int i) const { return first_ + place(i); }

  /// Leaves `out` as it is past the tile's end.
  template <class Stored>
  __device__ __forceinline__ void read_stored(const Stored* array, std::int64_t stride,
                                              Stored (&out)[kEach]) const {
    const Stored* address = array + entry(0) * stride;
    if (stride == 1 && size_ == kMost) {
#pragma unroll
      for (int i = 0; i < kEach; ++i) out[i] = load_once(address + i * kWarp);
      return;
    }
#pragma unroll
    for (int i = 0; i < kEach; ++i, address += kWarp * stride) {
      if (has(i)) out[i] = load_once(address);
    }
  }

  /// Gives -1 past the tile's end, and for what no `Number` holds.
  __device__ __forceinline__ void read(const Indices& array, Numbers& out) const {
    const auto read_as = [&]<class Index>(Tag<Index>) {
      Index stored[kEach];
#pragma unroll
      for (int i = 0; i < kEach; ++i) stored[i] = -1;
      read_stored(array.as<Index>(), array.stride, stored);
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        const auto number = static_cast<Number>(stored[i]);
        out[i] = number == stored[i] ? number : -1;
      }
    };
    array.width == 4 ? read_as(Tag<std::int32_t>{}) : read_as(Tag<std::int64_t>{});
  }

  /// Gives 0 past the tile's end, and applies no signs.
  template <class T>
  __device__ __forceinline__ void read(const Values& values, std::int64_t offset,
                                       T (&out)[kEach]) const {
#pragma unroll
    for (int i = 0; i < kEach; ++i) out[i] = {};
    visit_stored(values.dtype, [&]<class Stored>(Tag<Stored>) {
      if constexpr (kReadableAs<Stored, T> && !std::is_integral_v<Stored>) {
        Stored stored[kEach] = {};
        read_stored(values.as<Stored>() + offset, values.stride, stored);
#pragma unroll
        for (int i = 0; i < kEach; ++i) out[i] = convert<T>(stored[i]);
      }
    });
  }

  /// By the whole block. An entry past the last row of a CSR pattern gets `row_count`.
  __device__ __forceinline__ void find_rows(const Entries& entries, Numbers& rows) const {
    if (entries.format == Format::coo || size_ == 0) return read(entries.rows, rows);
    __shared__ std::int64_t bounds[2];
    __shared__ alignas(16) int marks[kMost];
    const int warp = threadIdx.x / kWarp;
#pragma unroll
    for (int i = 0; i < kEach / 4; ++i)
      reinterpret_cast<int4*>(marks)[i * kBlock + threadIdx.x] = {};
    if (warp < 2) {
      const std::int64_t sought = first_ + warp * (size_ - 1);
      const std::int64_t row = last_row_where(
          entries.row_count, [&](std::int64_t probe) { return entries.rows[probe] <= sought; });
      if (threadIdx.x % kWarp == 0) bounds[warp] = row;
    }
    __syncthreads();
    const std::int64_t first_row = bounds[0];
    const std::int64_t more_rows = bounds[1] - first_row;
    if (more_rows > 8 * kMost) {
      search_rows(entries, first_row, more_rows, rows);
    } else {
      mark_rows(entries, first_row, static_cast<int>(max(more_rows, std::int64_t{0})), marks, rows);
    }
#pragma unroll
    for (int i = 0; i < kEach; ++i) rows[i] = has(i) ? rows[i] : -1;
  }

 private:
  /// A thread for each row marks its first entry, and every 128th that it covers.
  __device__ __forceinline__ void mark_rows(const Entries& entries, std::int64_t first_row,
                                            int more_rows, int* marks, Numbers& rows) const {
    constexpr int kRun = 4 * kWarp;
    static_assert(kEach % 4 == 0);
    const auto start = [&](int row) {
      return static_cast<int>(clamped(entries.rows[first_row + row], first_, first_ + size_) -
                              first_);
    };
    for (int row = threadIdx.x + 1; row <= more_rows; row += kBlock) {
      const int begin = start(row);
      const int end = row < more_rows ? start(row + 1) : size_;
      // Atomic only because a faulty indptr can start two rows in one place.
      for (int i = begin; i < end; i = (i & -kRun) + kRun) atomicMax(&marks[i], row);
    }
    __syncthreads();
    int latest = 0;
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int mark = marks[place(i)];
      const unsigned earlier =
          __ballot_sync(cuda::kAllLanes, mark != 0) & (2U << threadIdx.x % kWarp) - 1;
      const int found = cuda::shuffle(mark, kWarp - 1 - __clz(earlier));
      if (earlier != 0) latest = found;
      rows[i] = static_cast<Number>(first_row) + latest;
      latest = (i + 1) * kWarp % kRun == 0 ? 0 : cuda::shuffle(latest, kWarp - 1);
    }
  }

  /// Among many empty rows, that would take too long.
  __device__ __forceinline__ void search_rows(const Entries& entries, std::int64_t first_row,
                                              std::int64_t more_rows, Numbers& rows) const {
#pragma unroll
    for (int i = 0; i < kEach; ++i) rows[i] = static_cast<Number>(first_row);
    for (std::int64_t leap = std::int64_t{1} << (63 - __clzll(more_rows)); leap > 0; leap /= 2) {
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        const std::int64_t row = rows[i] + leap;
        if (row <= first_row + more_rows && entries.rows[row] <= entry(i))
          rows[i] = static_cast<Number>(row);
      }
    }
  }

  std::int64_t first_;
  int size_;
};

using EntryTile = TileOf<kEntriesPerThread, std::int64_t>;

/// Deals a launch's blocks to the tiles of each matrix of a batch.
class Tiles {
 public:
  Tiles(std::int64_t entries, int tile_entries)
      : entries_(entries),
        tile_entries_(tile_entries),
        count_(ceil_div(entries, tile_entries)),
        by_count_(std::max<std::int64_t>(count_, 1)) {}

  [[nodiscard]] std::int64_t count() const { return count_; }

  template <class Tile>
  struct Place {
    Tile tile;
    std::int64_t matrix;
  };

  template <class Tile = EntryTile>
  __device__ __forceinline__ Place<Tile> place(std::int64_t block) const {
    const auto [matrix, tile] = by_count_.divide(block);
    return {{tile * tile_entries_, tile_entries_, entries_}, matrix};
  }

 private:
  std::int64_t entries_;
  int tile_entries_;
  std::int64_t count_;
  Divisor by_count_;
};

}  // namespace warpfuse::sparse_family
