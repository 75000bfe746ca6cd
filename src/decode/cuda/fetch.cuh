// How a warp brings a tile from the caches into shared memory: its keys, and after them its values.
// A row that no query sees is filled with zeros.
#pragma once

#include "cuda/async_copy.cuh"
#include "decode/cuda/tiles.cuh"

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

  /// This lane's packs of row first_row() + r, which starts at `source`.
  static __device__ __forceinline__ void copy_row(char* tile, int r, const Stored* source,
                                                  bool wanted, const Cache& cache, int dim) {
    const std::int64_t stride = Interleaved ? cache.pack_stride : Layout::kWidth;
    const unsigned target = shared_address(tile) +
                            Layout::pack_offset(first_row() + r % 8, first_pack(), Interleaved) +
                            r / 8 * (Layout::kBytes / 2);
    const int channels_left = wanted ? dim - first_pack() * Layout::kWidth : 0;
    source += static_cast<unsigned>(first_pack()) * stride;
#pragma unroll
    for (int p = 0; p < Layout::kPacks; p += kLanes, source += kLanes * stride) {
      copy_async(target + p * Layout::pack_step(Interleaved), source,
                 p * Layout::kWidth < channels_left);
    }
  }
};

/// Lane l knows where row l starts, or that it is not wanted.
template <class Stored, int Dim, bool Interleaved>
__device__ __forceinline__ void copy_scattered_packs(char* tile, const Stored* found,
                                                     const Cache& cache, int dim) {
  using Copy = PackCopy<Stored, Dim, Interleaved>;
#pragma unroll 1
  for (int r = 0; r < kTileKeys; r += Copy::kRows) {
    const Stored* source = shuffle(found, Copy::first_row() + r);
    Copy::copy_row(tile, r, source, source != nullptr, cache, dim);
  }
}

template <class Stored, int Dim>
__device__ __forceinline__ void copy_elements(char* tile, const Stored* found, const Cache& cache,
                                              int dim) {
  constexpr int kInFlight = 8;
  const bool along_keys = llabs(cache.values.strides[2]) < llabs(cache.values.strides[3]);
  const auto row_of = [&](unsigned i) { return along_keys ? i % kTileKeys : i / Dim; };
  const auto channel_of = [&](unsigned i) { return along_keys ? i / kTileKeys : i % Dim; };
#pragma unroll 1
  for (int first = lane_index(); first < kTileKeys * Dim; first += kInFlight * kWarp) {
    Stored elements[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const Stored* source = shuffle(found, row_of(first + i * kWarp));
      const int channel = channel_of(first + i * kWarp);
      elements[i] = source != nullptr && channel < dim
                        ? source[channel_offset<Stored>(cache, channel)]
                        : Stored{};
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      Tile<Stored, Dim>::at(tile, row_of(first + i * kWarp), channel_of(first + i * kWarp)) =
          elements[i];
    }
  }
}

/// For any placement and any strides. Kept out of line, so that the usual case is short.
template <class Stored, int Dim>
__device__ __noinline__ void fetch_scattered(const Work& work, char* tile, int row, int kv_head,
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
    } else {
      copy_elements<Stored, Dim>(tile, found, cache, problem.sizes.dim);
    }
  }
}

template <class Stored, int Dim>
class TileFetcher {
  using Layout = Tile<Stored, Dim>;

 public:
  __device__ __forceinline__ TileFetcher(const Work& work, const Assignment& assignment, Span span)
      : work_(work), assignment_(assignment), first_(span.first), end_(span.cached) {}

  /// A step ahead of `fetch`, so that the page table does not hold up the copies.
  __device__ __forceinline__ void find(int tile) {
    position_ = tile * kTileKeys;
    if (work_.plan.whole_tiles && position_ < end_)
      place_ = place_of(work_.problem.placement, assignment_.row, position_);
  }

  __device__ __forceinline__ void fetch(char* tile) const {
    const Attention& problem = work_.problem;
    if (!work_.plan.whole_tiles) {
      const int position = position_ + lane_index() % kTileKeys;
      return fetch_scattered<Stored, Dim>(work_, tile, assignment_.row, assignment_.kv_head,
                                          position, position >= first_ && position < end_);
    }
    if (work_.plan.fetch_keys == Fetch::rows) {
      copy_whole<false>(tile, problem.k_cache);
    } else {
      copy_whole<true>(tile, problem.k_cache);
    }
    copy_whole<false>(tile + Layout::kBytes, problem.v_cache);
  }

  /// Brings a whole tile into the L2 cache: lanes 0 to 15 its keys, and the others its values.
  __device__ __forceinline__ void prefetch() const {
    const int key = lane_index() % kTileKeys;
    if (position_ + key >= end_) return;
    const bool of_keys = lane_index() < kTileKeys;
    const Cache& keys = work_.problem.k_cache;
    const Stored* source = of_keys ? start_of(keys, key) : start_of(work_.problem.v_cache, key);
    const bool interleaved = of_keys && work_.plan.fetch_keys == Fetch::interleaved;
    // A line of 128 bytes holds eight packs: of one key, or else of eight.
#pragma unroll
    for (int line = 0; line < Layout::kPacks; line += 8) {
      const int pack = line + (interleaved ? key % 8 : 0);
      if (pack * Layout::kWidth < work_.problem.sizes.dim) {
        prefetch_to_l2(source + pack * (interleaved ? keys.pack_stride : Layout::kWidth));
      }
    }
  }

 private:
  __device__ __forceinline__ const Stored* start_of(const Cache& cache, int key) const {
    return cache.values.as<Stored>() +
           cache.values.offset(place_.row, assignment_.kv_head, place_.slot + key);
  }

  template <bool Interleaved>
  __device__ __forceinline__ void copy_whole(char* tile, const Cache& cache) const {
    using Copy = PackCopy<Stored, Dim, Interleaved>;
    const Stored* source = start_of(cache, Copy::first_row());
    const unsigned past_first = position_ + Copy::first_row() - first_;
    const unsigned wanted = place_.exists() ? end_ - first_ : 0;
#pragma unroll
    for (int r = 0; r < kTileKeys;
         r += Copy::kRows, source += Copy::kRows * cache.values.strides[2]) {
      Copy::copy_row(tile, r, source, past_first + r < wanted, cache, work_.problem.sizes.dim);
    }
  }

  const Work& work_;
  Assignment assignment_;
  int first_;
  int end_;
  int position_ = 0;
  Place place_{};
};

}  // namespace warpfuse::cuda::decoding
