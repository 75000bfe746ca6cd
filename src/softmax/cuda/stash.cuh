// Values of a thread's own that wait in shared memory, to leave it more registers.
#pragma once

#include "cuda/tiling.hpp"
#include "softmax/cuda/place.cuh"

namespace warpfuse::cuda {

/// The launch must provide kBytes of dynamic shared memory.
template <class T, int N>
struct Stash {
  static constexpr int kBytes = kBlock * N * sizeof(T);

  /// Sets the values from the `first`-th on, or adds to them.
  template <class Values>
  static __device__ __forceinline__ void put(int first, const Values& values, bool add) {
    unrolled<Values::kSize / kPerSlot>([&](int s) {
      Slot& target = own(first / kPerSlot + s);
      Slot slot;
      unrolled<kPerSlot>([&](int i) { slot.values[i] = values[s * kPerSlot + i]; });
      if (add) {
        const Slot earlier = target;
        unrolled<kPerSlot>([&](int i) { slot.values[i] += earlier.values[i]; });
      }
      target = slot;
    });
  }

  /// Calls `use(i, value)` for each value.
  template <class Use>
  static __device__ __forceinline__ void get(const Use& use) {
    unrolled<N / kPerSlot>([&](int s) {
      const Slot slot = own(s);
      unrolled<kPerSlot>([&](int i) { use(s * kPerSlot + i, slot.values[i]); });
    });
  }

 private:
  static constexpr int kPerSlot = kPackWidth<T>;
  static_assert(N % kPerSlot == 0);
  struct alignas(kPackBytes) Slot {
    T values[kPerSlot];
  };

  static __device__ __forceinline__ Slot& own(int s) {
    extern __shared__ uint4 stash_memory[];
    return reinterpret_cast<Slot*>(stash_memory)[s * kBlock + threadIdx.x];
  }
};

}  // namespace warpfuse::cuda
