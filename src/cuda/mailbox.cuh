// Hopper: blocks of a cluster write into each other's shared memory, and a barrier in the
// receiver counts the bytes. Unlike a cluster barrier, this does not wait for global stores.
#pragma once

#include "cuda/barrier.cuh"

namespace warpfuse::cuda {

#if __CUDA_ARCH__ >= 900

/// Lives in shared memory, at the same place in every block.
class Mailbox : Barrier {
 public:
  /// By one thread. The whole cluster then calls `announce`, and `await_others` before any `send`.
  __device__ __forceinline__ void open() { Barrier::open(1); }
  static __device__ __forceinline__ void announce() { __cluster_barrier_arrive_relaxed(); }
  static __device__ __forceinline__ void await_others() { __cluster_barrier_wait(); }

  /// By one thread, once for each delivery.
  using Barrier::expect;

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
  using Barrier::await;

 private:
  static __device__ __forceinline__ unsigned in_block(int block, const void* pointer) {
    unsigned address;
    asm("mapa.shared::cluster.u32 %0, %1, %2;"
        : "=r"(address)
        : "r"(shared_address(pointer)), "r"(block));
    return address;
  }
};

#endif

}  // namespace warpfuse::cuda
