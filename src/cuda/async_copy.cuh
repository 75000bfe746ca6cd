// Moves data towards the multiprocessor without passing it through registers.
#pragma once

#include <cstdint>

namespace warpfuse::cuda {

__device__ __forceinline__ unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

/// Starts to fill 16 bytes: from `source` if `wanted`, and otherwise with zeros.
__device__ __forceinline__ void copy_async(unsigned target, const void* source, bool wanted) {
  asm volatile(
      "{ .reg .pred p; setp.eq.b32 p, %2, 0; cp.async.cg.shared.global.L2::128B [%0], [%1], 16, p; "
      "}" ::"r"(target),
      "l"(source), "r"(static_cast<int>(wanted))
      : "memory");
}

/// The same, with a `cuda::access_property` for the lines in the L2 cache. nvcc 13.0 miscompiles
/// this if part of `target` is in a uniform register: see `per_lane`.
__device__ __forceinline__ void copy_async(unsigned target, const void* source, bool wanted,
                                           std::uint64_t policy) {
  asm volatile(
      "{ .reg .pred p; setp.eq.b32 p, %2, 0; "
      "cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, p, %3; }" ::"r"(target),
      "l"(source), "r"(static_cast<int>(wanted)), "l"(policy)
      : "memory");
}

/// `value` itself in a one-dimensional block, but the compiler cannot tell that all lanes agree.
__device__ __forceinline__ unsigned per_lane(unsigned value) { return value ^ threadIdx.y; }

/// Starts to fill 16 bytes: the first `bytes` from `source`, and the rest with zeros.
__device__ __forceinline__ void copy_bytes_async(unsigned target, const void* source, int bytes) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
               "r"(bytes)
               : "memory");
}

/// `copy_async` for four bytes, which pass through the L1 cache.
__device__ __forceinline__ void copy_word_async(unsigned target, const void* source, bool wanted) {
  asm volatile(
      "{ .reg .pred p; setp.eq.b32 p, %2, 0; cp.async.ca.shared.global.L2::128B [%0], [%1], 4, p; "
      "}" ::"r"(target),
      "l"(source), "r"(static_cast<int>(wanted))
      : "memory");
}

/// Closes a group of this thread's copies, which may be empty.
__device__ __forceinline__ void commit_copies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

/// Waits for all but the latest `pending` groups, or `Most` if that is fewer.
template <int Most>
__device__ __forceinline__ void await_copies(int pending) {
  if constexpr (Most > 0) {
    if (pending < Most) return await_copies<Most - 1>(pending);
  }
  asm volatile("cp.async.wait_group %0;" ::"n"(Most) : "memory");
}

__device__ __forceinline__ void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

}  // namespace warpfuse::cuda
