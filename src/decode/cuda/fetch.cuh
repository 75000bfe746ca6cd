// How a warp brings a tile from the caches into shared memory: its keys, and after them its values.
// A row that no query sees is filled with zeros.
#pragma once

#include "decode/cuda/copies.cuh"
#include "decode/cuda/tile_walk.cuh"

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

template <class Cores, bool Plain>
class TileFetcher : public TileWalk<Cores, Plain> {
  using Walk = TileWalk<Cores, Plain>;
  using typename Walk::Layout, typename Walk::Run, typename Walk::Stored;
  using Walk::interleaved, Walk::paged, Walk::position_, Walk::segment_, Walk::slot_bytes,
      Walk::work_;
  static constexpr int kDim = Cores::kDim;
  /// More would spill the largest kernels' sums, even where no element is copied.
  static constexpr int kElementsInFlight = kShapeOf<Cores>.accumulators() > 32 ? 8 : 16;
  /// The others have no registers to spare.
  static constexpr bool kKeepsStarts = Plain && kShapeOf<Cores>.accumulators() < kMostAccumulators;

 public:
  __device__ __forceinline__ explicit TileFetcher(const Walk& walk) : Walk(walk) {
    if constexpr (kKeepsStarts) {
      starts_ = lane_starts();
      asm("" : "+l"(starts_.keys), "+l"(starts_.values));  // or each tile works them out again
    }
  }

  /// `tile` is an offset in shared memory.
  __device__ __forceinline__ void fetch(int tile) const {
    const Attention& problem = work_.problem;
    if (!Walk::whole()) {
      const int position = position_ + lane_index() % kTileKeys;
      return fetch_scattered<Stored, kDim, kElementsInFlight>(
          work_, tile, segment_.row, segment_.kv_head, position,
          position >= segment_.span.first && position < segment_.span.cached);
    }
    const Run run = Walk::find();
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

 private:
  /// Of a lane's first packs of the tile at slot 0: in the segment's row, or else in page 0.
  struct Starts {
    const char* keys;
    const char* values;
  };

  template <bool Interleaved>
  __device__ __forceinline__ const char* lane_start(const Cache& cache) const {
    using Copy = PackCopy<Stored, kDim, Interleaved>;
    return Walk::start_of(cache, {paged() ? 0 : segment_.row, 0}, Copy::first_row()) +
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

  Starts starts_{};
};

}  // namespace warpfuse::cuda::decoding
