// How a warp brings a tile from the caches into shared memory: its keys, and after them its values.
// A row that no query sees is filled with zeros.
#pragma once

#include "decode/cuda/copies.cuh"
#include "decode/cuda/segments.cuh"

namespace warpfuse::cuda::decoding {

/// For any placement and any strides.
template <class Stored, int Dim, int ElementsInFlight>
__device__ __forceinline__ void fetch_scattered(const Work& work, int tile, int row, int kv_head,
                                                int position, bool wanted) {
  const Attention& problem = work.problem;
  const Place place = wanted ? place_of(problem.placement, row, position) : Place{-1, 0};
#pragma unroll 1
  for (int values = 0; values < 2; ++values, tile += Tile<Stored, Dim>::kBytes) {
    const Cache& cache = values == 0 ? problem.k_cache : problem.v_cache;
    const Fetch fetch = values == 0 ? work.plan.fetch_keys : work.plan.fetch_values;
    const Stored* found = place.exists() ? cache.values.as<Stored>() +
                                               cache.values.offset(place.row, kv_head, place.slot)
                                         : nullptr;
    if (fetch == Fetch::rows) {
      copy_scattered_packs<Stored, Dim, false>(tile, found, cache, problem.sizes.dim);
    } else if (fetch == Fetch::interleaved) {
      copy_scattered_packs<Stored, Dim, true>(tile, found, cache, problem.sizes.dim);
    } else if (fetch == Fetch::words) {
      copy_words<Stored, Dim>(tile, found, problem.sizes.dim);
    } else if (llabs(cache.values.strides[2]) < llabs(cache.values.strides[3])) {
      copy_along_keys<Stored, Dim, ElementsInFlight>(tile, found, cache, problem.sizes.dim);
    } else {
      copy_along_channels<Stored, Dim, ElementsInFlight>(tile, found, cache, problem.sizes.dim);
    }
  }
}

/// Walks a warp's tiles of a segment.
template <class Cores, bool Plain>
class TileFetcher {
  using Stored = typename Cores::Stored;
  static constexpr int kDim = Cores::kDim;
  using Layout = Tile<Stored, kDim>;
  /// More would spill the largest kernels' sums, even where no element is copied.
  static constexpr int kElementsInFlight = kShapeOf<Cores>.accumulators() > 32 ? 8 : 16;

 public:
  __device__ __forceinline__ TileFetcher(const Work& work, const Segment& segment, int warp)
      : work_(work), segment_(segment), position_(segment.first + warp * kTileKeys) {
    if (paged()) look_up_pages();
  }

  [[nodiscard]] __device__ __forceinline__ bool has_more() const {
    return position_ < segment_.end;
  }

  /// `tile` is an offset in shared memory.
  __device__ __forceinline__ void fetch(int tile) const {
    const Attention& problem = work_.problem;
    if (!whole()) {
      const int position = position_ + lane_index() % kTileKeys;
      return fetch_scattered<Stored, kDim, kElementsInFlight>(
          work_, tile, segment_.row, segment_.kv_head, position,
          position >= segment_.span.first && position < segment_.span.cached);
    }
    const Run run = find();
    if (interleaved()) {
      copy_whole<true>(tile, problem.k_cache, run);
    } else {
      copy_whole<false>(tile, problem.k_cache, run);
    }
    copy_whole<false>(tile + Layout::kBytes, problem.v_cache, run);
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

  __device__ __forceinline__ void advance() {
    position_ += segment_.step;
    if (paged() && ++turn_ % kWarp == 0) look_up_pages();
  }

 private:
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

  /// For the next 32 tiles at once, since a load waits behind all the copies before it.
  __device__ __forceinline__ void look_up_pages() {
    const Placement& placement = work_.problem.placement;
    const int position = position_ + lane_index() * segment_.step;
    if (position >= segment_.end) return;
    const auto [low, high] =
        fresh_integer(placement.table,
                      placement.table.offset(segment_.row, 0, table_column(placement, position)));
    page_ =
        high == 0 && low < static_cast<unsigned>(placement.cache_rows) ? static_cast<int>(low) : -1;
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

  template <bool Interleaved>
  __device__ __forceinline__ void copy_whole(int tile, const Cache& cache, Run run) const {
    using Copy = PackCopy<Stored, kDim, Interleaved>;
    const char* source =
        start_of(cache, run, Copy::first_row()) + Copy::first_pack() * Copy::pack_bytes(cache);
    const unsigned past_first = position_ + Copy::first_row() - segment_.span.first;
    const unsigned wanted = run.row >= 0 ? segment_.span.cached - segment_.span.first : 0;
#pragma unroll
    for (int r = 0; r < kTileKeys; r += Copy::kRows) {
      Copy::copy_row(tile, r, source + std::int64_t{r} * slot_bytes(cache), past_first + r < wanted,
                     cache, work_.problem.sizes.dim);
    }
  }

  const Work& work_;
  const Segment& segment_;
  int position_;
  unsigned turn_ = 0;
  int page_ = -1;
};

}  // namespace warpfuse::cuda::decoding
