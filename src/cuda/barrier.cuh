// Barriers for some of a block's threads.
#pragma once

#include <cstdint>

#include "cuda/async_copy.cuh"

namespace warpfuse::cuda {

/// Waits until `Threads` have reached a numbered barrier, by this or by `arrive_at`.
template <int Threads>
__device__ __forceinline__ void sync_at(int barrier) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "n"(Threads) : "memory");
}

template <int Threads>
__device__ __forceinline__ void arrive_at(int barrier) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "n"(Threads) : "memory");
}

#if __CUDA_ARCH__ >= 900

/// In shared memory. It counts threads' arrivals and the bytes of copies. A *phase* ends once all
/// arrivals are in, and all bytes that they announced.
class Barrier {
 public:
  /// By one thread. Two lanes must not open one each: synccheck miscounts them, and kills the
  /// kernel.
  __device__ __forceinline__ void open(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)),
                 "r"(arrivals)
                 : "memory");
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }

  __device__ __forceinline__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }

  /// Without a branch.
  __device__ __forceinline__ void arrive_if(bool wanted) {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(
            shared_address(this)),
        "r"(static_cast<int>(wanted))
        : "memory");
  }

  /// Arrives, and announces bytes.
  __device__ __forceinline__ void expect(int bytes) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
        "r"(bytes)
        : "memory");
  }

  /// Phases count from 0. Only the current one and the one before can be told apart.
  __device__ __forceinline__ void await(int phase) {
    unsigned arrived = 0;
    while (arrived == 0) {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, "
          "0, p; }"
          : "=r"(arrived)
          : "r"(shared_address(this)), "r"(phase & 1)
          : "memory");
    }
  }

 private:
  std::uint64_t state_;
};

#endif

}  // namespace warpfuse::cuda
