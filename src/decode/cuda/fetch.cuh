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
  static constexpr bool kKeepsStarts = Plain && kShapeOf<Cores>.accumulators() < kMostAccumulators;

 public:
  __device__ __forceinline__ TileFetcher(const Work& work, const Segment& segment, int warp)
      : work_(work), segment_(segment), position_(segment.first + warp * kTileKeys) {
    if (paged()) page_ = page_in(table_entry());
    if constexpr (kKeepsStarts) {
      starts_ = lane_starts();
      asm("" : "+l"(starts_.keys), "+l"(starts_.values));  // or each tile works them out again
    }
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

  /// Whether this lane's `table_entry` still says what it said at the start.
  [[nodiscard]] __device__ __forceinline__ bool confirm(IntegerWords first_entry) const {
    return page_in(first_entry) == page_;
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
    auto [keys, values] = kKeepsStarts ? starts_ : lane_starts();
    keys += std::int64_t{run.slot} * slot_bytes(problem.k_cache);
    values += std::int64_t{run.slot} * slot_bytes(problem.v_cache);
    if (paged()) {
      keys += problem.k_cache.values.offset(run.row) * sizeof(Stored);
      values += problem.v_cache.values.offset(run.row) * sizeof(Stored);
    }
    if (interleaved()) {
      copy_whole<true>(tile, problem.k_cache, keys, run);
    } else {
      copy_whole<false>(tile, problem.k_cache, keys, run);
    }
    copy_whole<false>(tile + Layout::kBytes, problem.v_cache, values, run);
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
    if (paged() && ++turn_ % kWarp == 0) page_ = page_in(table_entry());
  }

 private:
  /// Where a whole tile starts. The row is -1 for a bad entry of the page table.
  struct Run {
    int row;
    int slot;
  };

  /// Of a lane's first packs of the tile at slot 0: in the segment's row, or else in page 0.
  struct Starts {
    const char* keys;
    const char* values;
  };

  __device__ __forceinline__ bool whole() const { return Plain || work_.plan.whole_tiles; }
  __device__ __forceinline__ bool interleaved() const {
    return work_.plan.fetch_keys == Fetch::interleaved;
  }

  __device__ __forceinline__ bool paged() const {
    return whole() && work_.problem.placement.kind == Placement::Kind::pages;
  }

  __device__ __forceinline__ int page_in(IntegerWords entry) const {
    const auto pages = static_cast<unsigned>(work_.problem.placement.cache_rows);
    return entry.high == 0 && entry.low < pages ? static_cast<int>(entry.low) : -1;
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
  __device__ __forceinline__ const char* lane_start(const Cache& cache) const {
    using Copy = PackCopy<Stored, kDim, Interleaved>;
    return start_of(cache, {paged() ? 0 : segment_.row, 0}, Copy::first_row()) +
           Copy::first_pack() * Copy::pack_bytes(cache);
  }

  __device__ __forceinline__ Starts lane_starts() const {
    const Cache& keys = work_.problem.k_cache;
    return {interleaved() ? lane_start<true>(keys) : lane_start<false>(keys),
            lane_start<false>(work_.problem.v_cache)};
  }

  template <bool Interleaved>
  __device__ __forceinline__ void copy_whole(int tile, const Cache& cache, const char* source,
                                             Run run) const {
    using Copy = PackCopy<Stored, kDim, Interleaved>;
    const unsigned past_first = position_ + Copy::first_row() - segment_.span.first;
    const unsigned wanted = run.row >= 0 ? segment_.span.cached - segment_.span.first : 0;
#pragma unroll
    for (int r = 0; r < kTileKeys; r += Copy::kRows) {
      const auto copy = [&](auto... policy) {
        Copy::copy_row(tile, r, source + std::int64_t{r} * slot_bytes(cache),
                       past_first + r < wanted, cache, work_.problem.sizes.dim, policy...);
      };
      if constexpr (kMayHaveScouts<Cores, Plain>) {
        copy(work_.tile_policy);
      } else {
        copy();
      }
    }
  }

  const Work& work_;
  const Segment& segment_;
  int position_;
  unsigned turn_ = 0;
  int page_ = -1;
  Starts starts_{};
};

}  // namespace warpfuse::cuda::decoding
