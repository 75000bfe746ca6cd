// Tiles of keys, values or queries in shared memory.
#pragma once

#include "decode/cuda/work.cuh"

namespace warpfuse::cuda::decoding {

/// Rows of `Dim` elements. Each row's packs are permuted, so that the same pack of eight rows lies
/// in different banks. An interleaved tile holds each pack of all 16 rows together, like its cache.
template <class Stored, int Dim>
struct Tile {
  static constexpr int kWidth = kPackWidth<Stored>;
  static constexpr int kPacks = Dim / kWidth;
  static constexpr int kBytes = kTileKeys * kPacks * kPackBytes;

  static __device__ __forceinline__ int pack_offset(int row, int pack, bool interleaved = false) {
    if (interleaved) return (pack * kTileKeys + row) * kPackBytes;
    const int shuffle = kPacks >= 8 ? row & 7 : row >> 1 & 3;
    return (row * kPacks + (pack ^ shuffle)) * kPackBytes;
  }

  /// From the offset of pack p to that of pack p + `packs`, if the two numbers share no bit. Only
  /// the lowest three bits are permuted, so most of this folds into an instruction's address.
  static __device__ __forceinline__ int advanced(int offset, int packs, bool interleaved = false) {
    if (interleaved) return offset + packs * kTileKeys * kPackBytes;
    return (offset ^ packs % 8 * kPackBytes) + packs / 8 * 8 * kPackBytes;
  }

  static __device__ __forceinline__ Stored& at(char* tile, int row, unsigned channel,
                                               bool interleaved = false) {
    return reinterpret_cast<Stored*>(
        tile + pack_offset(row, channel / kWidth, interleaved))[channel % kWidth];
  }
};

/// Zeroes each row of a tile that holds a NaN or an infinity, and returns a bit for each. A weight
/// of 0 would not keep such a value from the queries that do not see it.
template <class Stored, int Dim>
__device__ __forceinline__ unsigned clear_non_finite_rows(char* tile) {
  using Layout = Tile<Stored, Dim>;
  // Adding its lowest bit to a field of all ones carries into the sign.
  constexpr unsigned kField = std::is_same_v<Stored, float>      ? 0x7f800000U
                              : std::is_same_v<Stored, BFloat16> ? 0x7f807f80U
                              : std::is_same_v<Stored, Half>     ? 0x7c007c00U
                                                                 : 0x7f7f7f7fU;
  constexpr unsigned kLowestBit = kField & ~(kField << 1U);
  const int row = lane_index() % kTileKeys;
  const auto pack = [&](int p) -> uint4& {
    return *reinterpret_cast<uint4*>(tile + Layout::pack_offset(row, p + lane_index() / kTileKeys));
  };
  unsigned carries = 0;
#pragma unroll 2
  for (int p = 0; p < Layout::kPacks; p += 2) {
    const uint4 words = pack(p);
    for (const unsigned word : {words.x, words.y, words.z, words.w})
      carries |= (word & kField) + kLowestBit;
  }
  const unsigned halves = __ballot_sync(kAllLanes, (carries & (kField + kLowestBit)) != 0);
  const unsigned rows = (halves | halves >> kTileKeys) & 0xffffU;
  if ((rows >> row & 1U) != 0) {
#pragma unroll 1
    for (int p = 0; p < Layout::kPacks; p += 2) pack(p) = {};
  }
  __syncwarp();
  return rows;
}

}  // namespace warpfuse::cuda::decoding
