// The ways in which a warp copies a tile's keys or values into shared memory, from the widest to
// the narrowest. A row that is not wanted is filled with zeros.
#pragma once

#include "cuda/async_copy.cuh"
#include "decode/cuda/tiles.cuh"
#include "decode/keys.hpp"

namespace warpfuse::cuda::decoding {

/// Neighbouring lanes take packs that are neighbours in the cache.
template <class Stored, int Dim, bool Interleaved>
struct PackCopy {
  using Layout = Tile<Stored, Dim>;
  static constexpr int kLanes = Interleaved ? 2 : std::min(Layout::kPacks, 8);  // on one row
  static constexpr int kRows = kWarp / kLanes;

  static __device__ __forceinline__ int first_row() {
    return Interleaved ? lane_index() % kRows : lane_index() / kLanes;
  }
  static __device__ __forceinline__ int first_pack() {
    return Interleaved ? lane_index() / kRows : lane_index() % kLanes;
  }

  static __device__ __forceinline__ std::int64_t pack_bytes(const Cache& cache) {
    return Interleaved ? cache.pack_stride * sizeof(Stored) : kPackBytes;
  }

  /// This lane's packs of row first_row() + r. The first of them is at `source`.
  template <class... Policy>
  static __device__ __forceinline__ void copy_row(int tile, int r, const char* source, bool wanted,
                                                  const Cache& cache, int dim, Policy... policy) {
    const int offset = Layout::pack_offset(first_row() + r % 8, first_pack(), Interleaved) +
                       r / 8 * (Layout::kBytes / 2);
    const unsigned start = shared_address(shared_at(tile));
    const int channels_left = dim - first_pack() * Layout::kWidth;
#pragma unroll
    for (int p = 0; p < Layout::kPacks; p += kLanes, source += kLanes * pack_bytes(cache)) {
      // A head fills more than half of any tile but the narrowest.
      const bool exists =
          (Dim > 64 && 2 * (p + kLanes) <= Layout::kPacks) || p * Layout::kWidth < channels_left;
      copy_async((sizeof...(policy) > 0 ? per_lane(start) : start) +
                     Layout::advanced(offset, p, Interleaved),
                 source, wanted && exists, policy...);
    }
  }
};

/// Lane l knows where row l starts, or that it is not wanted.
template <class Stored, int Dim, bool Interleaved>
__device__ __forceinline__ void copy_scattered_packs(int tile, const Stored* found,
                                                     const Cache& cache, int dim) {
  using Copy = PackCopy<Stored, Dim, Interleaved>;
#pragma unroll
  for (int r = 0; r < kTileKeys; r += Copy::kRows) {
    const auto* row = reinterpret_cast<const char*>(shuffle(found, Copy::first_row() + r));
    Copy::copy_row(tile, r, row + Copy::first_pack() * Copy::pack_bytes(cache), row != nullptr,
                   cache, dim);
  }
}

template <class Stored, int Dim>
__device__ __forceinline__ void copy_words(int tile, const Stored* found, int dim) {
  using Layout = Tile<Stored, Dim>;
  constexpr int kWords = 4 * Layout::kPacks;
  constexpr int kLanes = std::min(kWords, kWarp);  // on one row
  const int first = lane_index() % kLanes;
#pragma unroll 4
  for (int rows = 0; rows < kTileKeys; rows += kWarp / kLanes) {
    const int row = rows + lane_index() / kLanes;
    const auto* source = reinterpret_cast<const unsigned*>(shuffle(found, row));
    const int words = source != nullptr ? dim * sizeof(Stored) / 4 : 0;
    char* target = shared_at(tile + Layout::pack_offset(row, first / 4) + first % 4 * 4);
#pragma unroll
    for (int word = 0; word < kWords; word += kLanes) {
      copy_word_async(shared_address(target + 4 * word), source + first + word,
                      first + word < words);
    }
  }
}

/// A lane has `Count` elements in flight, and its neighbours have the neighbouring keys' ones.
template <class Stored, int Dim, int Count>
__device__ __forceinline__ void copy_along_keys(int tile, const Stored* found, const Cache& cache,
                                                int dim) {
  const unsigned wanted = found != nullptr ? dim : 0;
#pragma unroll 1
  for (unsigned done = 0; done < Dim; done += 2 * Count) {
    const unsigned first = done + threadIdx.x / kTileKeys % 2 * Count;
    const Stored* source = found + channel_offset<Stored>(cache, first);
    Stored elements[Count];
#pragma unroll
    for (int i = 0; i < Count; ++i)
      elements[i] = first + i < wanted ? source[channel_offset<Stored>(cache, i)] : Stored{};
#pragma unroll
    for (int i = 0; i < Count; ++i)
      Tile<Stored, Dim>::at(shared_at(tile), lane_index() % kTileKeys, first + i) = elements[i];
  }
}

/// The same, with the neighbouring channels' ones.
template <class Stored, int Dim, int Count>
__device__ __forceinline__ void copy_along_channels(int tile, const Stored* found,
                                                    const Cache& cache, int dim) {
  constexpr int kInRow = Dim / kWarp;
  constexpr int kRows = Count / kInRow;
  const std::int64_t start = channel_offset<Stored>(cache, lane_index());
  const std::int64_t step = channel_offset<Stored>(cache, kWarp);
  const auto channel_of = [](int i) { return i % kInRow * kWarp + lane_index(); };
#pragma unroll 1
  for (int first = 0; first < kTileKeys; first += kRows) {
    // A shuffle between two loads would wait for the first.
    const Stored* rows[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) rows[r] = shuffle(found, first + r);
    Stored elements[Count];
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const Stored* row = rows[i / kInRow];
      elements[i] =
          row != nullptr && channel_of(i) < dim ? row[start + i % kInRow * step] : Stored{};
    }
#pragma unroll
    for (int i = 0; i < Count; ++i)
      Tile<Stored, Dim>::at(shared_at(tile), first + i / kInRow, channel_of(i)) = elements[i];
  }
}

}  // namespace warpfuse::cuda::decoding
