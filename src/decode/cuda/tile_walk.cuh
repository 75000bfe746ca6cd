// Where a warp's tiles of a segment lie in the caches.
#pragma once

#include "cuda/async_copy.cuh"
#include "decode/cuda/segments.cuh"
#include "decode/cuda/tiles.cuh"

namespace warpfuse::cuda::decoding {

template <class Cores, bool Plain>
class TileWalk {
 public:
  __device__ __forceinline__ TileWalk(const Work& work, const Segment& segment, int warp)
      : work_(work), segment_(segment), position_(segment.first + warp * kTileKeys) {
    if (paged()) page_ = page_in(table_entry());
  }

  [[nodiscard]] __device__ __forceinline__ bool has_more() const {
    return position_ < segment_.end;
  }

  __device__ __forceinline__ void advance() {
    position_ += segment_.step;
    if (paged() && ++turn_ % kWarp == 0) page_ = page_in(table_entry());
  }

  /// Lane l reads that of the tile l turns on. So one load serves 32 tiles, which matters because
  /// it waits behind all the copies before it.
  [[nodiscard]] __device__ __forceinline__ IntegerWords table_entry() const {
    const Placement& placement = work_.problem.placement;
    const int position = position_ + lane_index() * segment_.step;
    if (!paged() || position >= segment_.end) return {~0U, 0};
    return fresh_integer(placement.table, placement.table.offset(
                                              segment_.row, 0, table_column(placement, position)));
  }

  /// Whether this lane's first page is the one that a later `table_entry` of the first tile names.
  [[nodiscard]] __device__ __forceinline__ bool confirm(IntegerWords first_entry) const {
    return page_in(first_entry) == page_;
  }

  /// Brings a whole tile into the L2 cache: lanes 0 to 15 its keys, and the others its values.
  /// Returns where this lane's key or value starts, or null if there is none.
  __device__ __forceinline__ const char* prefetch() const {
    const Run run = find();
    const int key = lane_index() % kTileKeys;
    if (run.row < 0 || position_ + key >= segment_.span.cached) return nullptr;
    const bool of_keys = lane_index() < kTileKeys;
    const Cache& keys = work_.problem.k_cache;
    const char* source =
        of_keys ? start_of(keys, run, key) : start_of(work_.problem.v_cache, run, key);
    const bool across = of_keys && interleaved();
    // A line of 128 bytes holds eight packs: of one key, or else of eight.
#pragma unroll
    for (int line = 0; line < Layout::kPacks; line += 8) {
      const int pack = line + (across ? key % 8 : 0);
      if (pack * Layout::kWidth < work_.problem.sizes.dim) {
        prefetch_to_l2(source + pack * (across ? keys.pack_stride * sizeof(Stored) : kPackBytes));
      }
    }
    return source;
  }

 protected:
  using Stored = typename Cores::Stored;
  using Layout = Tile<Stored, Cores::kDim>;

  /// Where a whole tile starts. The row is -1 for a bad entry of the page table.
  struct Run {
    int row;
    int slot;
  };

  __device__ __forceinline__ bool whole() const { return Plain || work_.plan.whole_tiles; }
  __device__ __forceinline__ bool interleaved() const {
    return work_.plan.fetch_keys == Fetch::interleaved;
  }

  __device__ __forceinline__ bool paged() const {
    return whole() && work_.problem.placement.kind == Placement::Kind::pages;
  }

  __device__ __forceinline__ Run find() const {
    if (!paged()) return {segment_.row, position_};
    return {shuffle(page_, turn_ % kWarp),
            work_.problem.placement.by_page_size.divide(position_).remainder};
  }

  static __device__ __forceinline__ int slot_bytes(const Cache& cache) {
    return static_cast<int>(cache.values.strides[2]) * static_cast<int>(sizeof(Stored));
  }

  __device__ __forceinline__ const char* start_of(const Cache& cache, Run run, int key) const {
    return reinterpret_cast<const char*>(cache.values.as<Stored>() +
                                         cache.values.offset(run.row, segment_.kv_head)) +
           std::int64_t{run.slot + key} * slot_bytes(cache);
  }

  const Work& work_;
  const Segment& segment_;
  int position_;

 private:
  __device__ __forceinline__ int page_in(IntegerWords entry) const {
    const auto pages = static_cast<unsigned>(work_.problem.placement.cache_rows);
    return entry.high == 0 && entry.low < pages ? static_cast<int>(entry.low) : -1;
  }

  unsigned turn_ = 0;
  int page_ = -1;
};

}  // namespace warpfuse::cuda::decoding
