// Hopper's copy engine, which brings a box of an array to shared memory, with zeros for what lies
// outside the array.
#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>

#include "cuda/barrier.cuh"

namespace warpfuse::cuda {

inline constexpr int kMapRank = 5;

/// An array of 16-bit elements, innermost dimension first.
struct MappedArray {
  const void* data;  ///< aligned to 16 bytes
  std::array<std::uint64_t, kMapRank> sizes;
  /// In bytes, from the second dimension on: positive multiples of 16, below 2^40.
  std::array<std::uint64_t, kMapRank - 1> strides;
};

/// For boxes of `lines` lines of 128 bytes, swizzled as `matrix_descriptor` expects. A kernel takes
/// the map in a __grid_constant__ parameter.
CUtensorMap tensor_map(const MappedArray& array, unsigned lines);

#if __CUDA_ARCH__ >= 900

__device__ __forceinline__ void prefetch(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// `target` is aligned to 1,024 bytes. `barrier` counts the whole box's bytes.
__device__ __forceinline__ void copy_box(void* target, const CUtensorMap& map,
                                         const int (&corner)[kMapRank], Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, "
      "%3, %4, %5, %6}], [%7];" ::"r"(shared_address(target)),
      "l"(&map), "r"(corner[0]), "r"(corner[1]), "r"(corner[2]), "r"(corner[3]), "r"(corner[4]),
      "r"(shared_address(&barrier))
      : "memory");
}

#endif

}  // namespace warpfuse::cuda
