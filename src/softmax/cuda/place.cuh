// Which elements of a row a thread holds.
//
// A row's packs are cut where the *frame*, the operand that is written, is aligned. So a row may
// start and end inside a pack, and the frame's alignment may differ from row to row.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/tiling.hpp"

namespace warpfuse::cuda {

/// A bit for each of a thread's N elements.
template <int N>
using Bits = std::conditional_t<N <= 32, std::uint32_t, std::uint64_t>;

template <int N>
inline constexpr Bits<N> kAllBits = ~Bits<N>{0} >> (8 * sizeof(Bits<N>) - N);

template <class Word>
__device__ __forceinline__ bool has_bit(Word bits, int i) {
  return (static_cast<std::uint32_t>(bits >> (i & 32)) & 1U << (i & 31)) != 0;
}

struct Place {
  int step;  ///< columns from one of the thread's packs to the next
  /// The thread's elements from `first` to before `last` are the row's.
  int first;
  int last;

  /// Of a thread whose first pack starts at `column`, which is negative if the row starts inside
  /// it.
  template <int Width, int Count>
  static __device__ __forceinline__ Place at(std::int64_t column, int lanes_log2,
                                             std::int64_t length) {
    const int step = Width << lanes_log2;
    const int remaining = share_of(step, length - column).remaining;
    const int packs = min(Count, max(remaining + step - 1, 0) / Width >> lanes_log2);
    const int last =
        packs == 0 ? 0 : (packs - 1) * Width + min(Width, remaining - (packs - 1) * step);
    return {step, column < 0 ? -static_cast<int>(column) : 0, last};
  }

  template <int N>
  [[nodiscard]] __device__ __forceinline__ Bits<N> inside() const {
    return last == 0 ? 0 : kAllBits<N> >> (N - last) & kAllBits<N> << first;
  }

  /// Columns from the first pack to the p-th, or to the last if the row has no p-th.
  template <int Width>
  [[nodiscard]] __device__ __forceinline__ unsigned distance_to(int p) const {
    return min(static_cast<unsigned>(p), static_cast<unsigned>(last - 1) / Width) * step;
  }

  /// Without the elements after the last that is `wanted`.
  template <class Word>
  [[nodiscard]] __device__ __forceinline__ Place up_to(Word wanted) const {
    return {step, first, min(last, sizeof(Word) == 4 ? 32 - __clz(wanted) : 64 - __clzll(wanted))};
  }

  template <int Width>
  [[nodiscard]] __device__ __forceinline__ Place of_pack(int p) const {
    return {step, p == 0 ? first : 0, min(max(last - p * Width, 0), Width)};
  }
};

/// Calls `f(i)` for each i below N, unrolled so that arrays stay in registers.
template <int N, class F>
__device__ __forceinline__ void unrolled(const F& f) {
#pragma unroll
  for (int i = 0; i < N; ++i) f(i);
}

}  // namespace warpfuse::cuda
