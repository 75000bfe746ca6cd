// Hopper: blocks of a cluster write into each other's shared memory, and a barrier in the
// receiver counts the bytes. Unlike a cluster barrier, this does not wait for global stores.
#pragma once

#include <cstdint>

#include "cuda/async_copy.cuh"

namespace warpfuse::cuda {

#if __CUDA_ARCH__ >= 900

/// Lives in shared memory, at the same place in every block.
class Mailbox {
 public:
  /// By one thread. The whole cluster then calls `announce`, and `await_others` before any `send`.
  __device__ __forceinline__ void open() {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(this)) : "memory");
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  static __device__ __forceinline__ void announce() { __cluster_barrier_arrive_relaxed(); }
  static __device__ __forceinline__ void await_others() { __cluster_barrier_wait(); }

  /// By one thread, once for each delivery.
  __device__ __forceinline__ void expect(int bytes) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
        "r"(bytes)
        : "memory");
  }

  /// Writes `value` to where `slot` lies in another block.
  template <class T>
  __device__ __forceinline__ void send(int block, T* slot, T value) {
    struct Words {
      unsigned word[sizeof(T) / 4];
    };
    const auto words = __builtin_bit_cast(Words, value);
    const unsigned target = in_block(block, slot);
    const unsigned barrier = in_block(block, this);
#pragma unroll
    for (unsigned i = 0; i < sizeof(T) / 4; ++i) {
      asm volatile(
          "st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::"r"(target +
                                                                                            4 * i),
          "r"(words.word[i]), "r"(barrier)
          : "memory");
    }
  }

  __device__ __forceinline__ void send(int block, float4* slot, float4 value) {
    asm volatile(
        "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, "
        "[%5];" ::"r"(in_block(block, slot)),
        "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w), "r"(in_block(block, this))
        : "memory");
  }

  __device__ __forceinline__ void send(int block, float2* slot, float2 value) {
    asm volatile(
        "st.async.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%1, %2}, [%3];" ::"r"(
            in_block(block, slot)),
        "f"(value.x), "f"(value.y), "r"(in_block(block, this))
        : "memory");
  }

  /// Deliveries count from 0.
  __device__ __forceinline__ void await(int delivery) {
    unsigned arrived = 0;
    while (arrived == 0) {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, "
          "0, p; }"
          : "=r"(arrived)
          : "r"(shared_address(this)), "r"(delivery & 1)
          : "memory");
    }
  }

 private:
  static __device__ __forceinline__ unsigned in_block(int block, const void* pointer) {
    unsigned address;
    asm("mapa.shared::cluster.u32 %0, %1, %2;"
        : "=r"(address)
        : "r"(shared_address(pointer)), "r"(block));
    return address;
  }

  std::uint64_t barrier_;
};

#endif

}  // namespace warpfuse::cuda
