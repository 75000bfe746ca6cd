// Finds a tile's keys and values in the caches, and presents them to the kernels as dense rows.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cpu/cache.hpp"
#include "decode/cpu/kernels.hpp"
#include "decode/cpu/schedule.hpp"

namespace warpfuse::cpu::attention {

using TileOffsets = std::array<std::int64_t, kTileKeys>;

/// Up to `kTileKeys` consecutive positions of a row. Offsets are in bytes, for KV head 0.
struct Tile {
  int first;
  int count;
  TileOffsets keys;
  TileOffsets values;

  /// Stops at the job's end, and may be empty. Appended tokens must be in the cache already.
  void locate(const Attention& problem, const Job& job, int begin);
};

/// Holds a tile whose channels the kernels cannot read where they lie.
struct Stage {
  alignas(kCacheLine) std::array<std::byte, kTileKeys * kMaxDecodeHeadSize * sizeof(float)> bytes;
  TileOffsets offsets;
};

class CacheReader {
 public:
  CacheReader(const Cache& cache, int dim, int pitch);

  [[nodiscard]] bool reads_in_place() const { return dense_ && dim_ == pitch_; }
  [[nodiscard]] Rows in_place(int kv_head, const TileOffsets& offsets, int count) const {
    return {head(kv_head), offsets.data(), count};
  }
  Rows read(int kv_head, const TileOffsets& offsets, int count, Stage& stage) const;
  /// What `read` will touch. It lasts until the next call.
  Upcoming upcoming(int kv_head, const TileOffsets& offsets, int count);

 private:
  [[nodiscard]] const std::byte* head(int kv_head) const {
    return cache_.values.as<std::byte>() + kv_head * cache_.values.strides[1] * width_;
  }

  /// Makes dense rows of channels that are not side by side.
  template <class Bits>
  void gather(const Rows& rows, std::byte* to) const;

  const Cache& cache_;
  int width_;
  int dim_;
  int pitch_;
  bool dense_;
  std::array<std::int64_t, kMaxDecodeHeadSize * sizeof(float) / 16> pack_offsets_;
};

}  // namespace warpfuse::cpu::attention
