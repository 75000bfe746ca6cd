// Typed reads, writes and atomic sums of a Sparse operand's elements.
#pragma once

#include <cstdint>

#include "core/element_access.hpp"
#include "cuda/async_copy.cuh"
#include "cuda/tiling.hpp"
#include "sparse/cuda/schedule.hpp"

namespace warpfuse::sparse_family {

using cuda::kBlock;
using cuda::kPackWidth;
using cuda::kWarp;

/// `in_range` in the index's own width, which must hold `count`.
template <class Index>
__device__ __forceinline__ bool is_below(Index index, std::int64_t count) {
  using Unsigned = std::make_unsigned_t<Index>;
  return static_cast<Unsigned>(index) < static_cast<Unsigned>(count);
}

template <int Bytes>
using Word = std::conditional_t<
    Bytes == 2, unsigned short,
    std::conditional_t<Bytes == 4, unsigned, std::conditional_t<Bytes == 8, uint2, uint4>>>;

/// For what is read once: the caches drop it first, and keep x.
template <class Stored>
__device__ __forceinline__ Stored load_once(const Stored* address) {
  return __builtin_bit_cast(Stored, __ldcs(reinterpret_cast<const Word<sizeof(Stored)>*>(address)));
}

template <class Stored>
__device__ __forceinline__ void store_once(Stored* address, Stored value) {
  using Bits = Word<sizeof(Stored)>;
  __stcs(reinterpret_cast<Bits*>(address), __builtin_bit_cast(Bits, value));
}

template <class T>
__device__ __forceinline__ void add_atomically(T* address, T value) {
  if constexpr (kIsComplex<T>) {
    atomicAdd(&address->re, value.re);
    atomicAdd(&address->im, value.im);
  } else {
    atomicAdd(address, value);
  }
}

}  // namespace warpfuse::sparse_family
