// The two rings in a Hopper block's shared memory: one of own sides, and one of rounds.
#pragma once

#include "cuda/tensor_map.cuh"
#include "cuda/warp.cuh"
#include "pair_attention/cuda/engine.cuh"

namespace warpfuse::pair_attention {

inline constexpr int kControlBytes = 1024;
inline constexpr int kScrubbers = 3;

constexpr int line_bytes(int width) { return std::min(2 * width, 128); }

#if __CUDA_ARCH__ >= 900

template <int Size>
struct RingPlace {
  int slot = 0;
  int lap = 0;

  __device__ __forceinline__ void advance() {
    if (++slot < Size) return;
    slot = 0;
    ++lap;
  }
};

/// What all roles know of the rings.
template <class Chosen>
class Rings : public Sides<Chosen> {
 public:
  using Sides<Chosen>::kPass, Sides<Chosen>::kTuning, Sides<Chosen>::kLayout;

  /// By one thread. Every thread that touches a slot arrives for itself: racecheck does not let one
  /// lane speak for its warp.
  __device__ __forceinline__ void open() const {
    constexpr int kReaders = kTuning.teams * kTeam;
    for (cuda::Barrier& barrier : control().own_filled) barrier.open(cuda::kWarp);
    for (cuda::Barrier& barrier : control().own_emptied) barrier.open(kReaders);
    for (cuda::Barrier& barrier : control().filled) barrier.open(1);
    for (cuda::Barrier& barrier : control().scrubbed) barrier.open(kScrubbers * cuda::kWarp);
    for (cuda::Barrier& barrier : control().emptied) barrier.open(kReaders);
  }

  static __device__ __forceinline__ bool scrubs(const PassParams& p) {
    return kPass != Pass::keys && p.hides_keys;
  }

 protected:
  static constexpr int kLineBytes = line_bytes(Chosen::kWidth);
  static constexpr int kBoxBytes = kTile * kLineBytes;
  static constexpr int kBoxes = kLayout.matrix_bytes / kBoxBytes;
  static constexpr int kOwnSets = std::max(kTuning.own_sets, 1);

  struct Control {
    cuda::Barrier own_filled[kOwnSets];
    cuda::Barrier own_emptied[kOwnSets];
    cuda::Barrier filled[kTuning.stages];
    cuda::Barrier scrubbed[kTuning.stages];
    cuda::Barrier emptied[kTuning.stages + 1];  ///< the first round releases the spare
    ResultOffsets offsets[kOwnSets][kTuning.held];
  };
  static_assert(sizeof(Control) <= kControlBytes);

  __device__ __forceinline__ Control& control() const {
    return *this->template at<Control>(this->origin + kLayout.end / this->kUnit);
  }

  static __device__ __forceinline__ int rounds_of(const Item& item) {
    return kPass == Pass::bias ? item.members : item.tiles;
  }
  static __device__ __forceinline__ int sides_of(const Item& item) {
    return kPass == Pass::bias ? item.tiles : item.members;
  }
  /// The place of an item's first other side in each round.
  static __device__ __forceinline__ int first_side(const Item& item) {
    return kPass == Pass::bias ? 0 : first_held<Chosen>(item);
  }

  RingPlace<kOwnSets> own_;
  RingPlace<kTuning.stages> other_;
};

#endif

}  // namespace warpfuse::pair_attention
