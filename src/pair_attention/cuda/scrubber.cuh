// The warps that zero k and v at hidden keys, once a round has arrived. A weight of 0 would not
// keep their NaN out of a product.
#pragma once

#include "pair_attention/cuda/rings.cuh"

namespace warpfuse::pair_attention {

#if __CUDA_ARCH__ >= 900

template <class Chosen>
class Scrubber : Rings<Chosen> {
  using Base = Rings<Chosen>;
  using Base::control, Base::other_;

 public:
  __device__ __forceinline__ void scrub(const Item& item, int scrubber) {
#pragma unroll 1
    for (int rounds = Base::rounds_of(item); rounds > 0; --rounds, other_.advance()) {
      control().filled[other_.slot].await(other_.lap);
#pragma unroll 1
      for (int i = scrubber; i < Base::sides_of(item); i += kScrubbers) {
        scrub_side(Base::other_side(Base::round(other_.slot), Base::first_side(item) + i));
      }
      cuda::publish_stores();
      control().scrubbed[other_.slot].arrive();
    }
  }

 private:
  static constexpr int kLineWords = Base::kLineBytes / Base::kUnit;

  __device__ __forceinline__ void scrub_side(unsigned side) const {
    uint4* words = Base::template at<uint4>(side) + cuda::lane_index();
#pragma unroll
    for (int first = 0; first < kTile; first += cuda::kWarp) {
      const unsigned word =
          *Base::template at<unsigned>(Base::records(side) + first + cuda::lane_index());
      const unsigned hidden =
          __ballot_sync(cuda::kAllLanes, is_hidden(word)) >> cuda::lane_index() / kLineWords;
#pragma unroll
      for (int key = 0; key < cuda::kWarp; key += cuda::kWarp / kLineWords) {
        if ((hidden >> key & 1U) == 0) continue;
#pragma unroll
        for (int box = 0; box < 2 * Base::kBoxes; ++box)
          words[(box * kTile + first + key) * kLineWords] = {};
      }
    }
  }
};

#endif

}  // namespace warpfuse::pair_attention
