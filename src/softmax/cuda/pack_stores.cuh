// Stores of a thread's packs. Where a row starts or ends inside 16 bytes, the part that is the
// row's takes at most three stores.
#pragma once

#include <cstdint>

#include "core/element.hpp"
#include "core/operand.hpp"
#include "cuda/pairs.cuh"
#include "softmax/cuda/place.cuh"

namespace warpfuse::cuda {

/// 16 bytes of `value(i)`, from `first` on.
template <class Stored, class Value>
__device__ __forceinline__ uint4 rounded(const Value& value, int first) {
  const auto word = [&](int w) {
    if constexpr (kIs16Bit<Stored>) {
      return round_pair<Stored>(value(first + 2 * w), value(first + 2 * w + 1));
    } else {
      return __float_as_uint(value(first + w));
    }
  };
  return {word(0), word(1), word(2), word(3)};
}

/// In PTX, because the compiler turns a chain of these in C++ into an array in local memory.
__device__ __forceinline__ void take_if(bool condition, uint4& to, uint4 from) {
  asm("{ .reg .pred p; setp.ne.b32 p, %8, 0;"
      "  @p mov.b32 %0, %4; @p mov.b32 %1, %5; @p mov.b32 %2, %6; @p mov.b32 %3, %7; }"
      : "+r"(to.x), "+r"(to.y), "+r"(to.z), "+r"(to.w)
      : "r"(from.x), "r"(from.y), "r"(from.z), "r"(from.w), "r"(static_cast<int>(condition)));
}

/// Writes the first `bytes` of 16, or with `kLast` the last.
template <bool kLast>
__device__ __forceinline__ void store_part(void* to, uint4 whole, int bytes) {
  // Pieces of 8, 4 and 2 bytes, from the aligned end inwards.
  const auto piece = [&]<class T>(int done, T bits) {
    if ((bytes & sizeof(T)) != 0)
      *reinterpret_cast<T*>(static_cast<char*>(to) + (kLast ? 16 - done - sizeof(T) : done)) = bits;
  };
  const uint2 low{whole.x, whole.y};
  const uint2 high{whole.z, whole.w};
  piece(0, kLast ? high : low);
  const uint2 half = ((bytes & 8) != 0) == kLast ? low : high;
  piece(bytes & 8, kLast ? half.y : half.x);
  const std::uint32_t quarter = ((bytes & 4) != 0) == kLast ? half.x : half.y;
  piece(bytes & 12, static_cast<std::uint16_t>(kLast ? quarter >> 16U : quarter));
}

/// Writes `value(i)` for the thread's elements of a row that is aligned like the frame, and is no
/// shorter than a pack. The values are computed even if `to` is absent.
template <class Stored, int Width, int Count, class Value>
__device__ __forceinline__ void write_packs(const Operand& to, std::int64_t offset,
                                            const Place& place, const Value& value) {
  constexpr int kPerStore = kPackWidth<Stored>;
  constexpr int kStores = Width * Count / kPerStore;
  uint4 stores[kStores];
  unrolled<kStores>([&](int s) { stores[s] = rounded<Stored>(value, s * kPerStore); });
  if (to.data == nullptr || place.last == 0) return;

  const auto address = [&](unsigned s) {
    const unsigned i = s * kPerStore;
    return to.as<Stored>() + offset + (i / Width * place.step + i % Width);
  };
  unrolled<kStores>([&](int s) {
    if ((s * kPerStore >= Width || s * kPerStore >= place.first) &&
        (s + 1) * kPerStore <= place.last)
      __stwb(reinterpret_cast<uint4*>(address(s)), stores[s]);
  });

  const auto store_edge = [&]<bool kLast, int kCandidates>(unsigned edge) {
    const int within = edge % kPerStore;
    if (within == 0) return;
    uint4 cut = stores[0];
    unrolled<kCandidates>([&](unsigned s) { take_if(s == edge / kPerStore, cut, stores[s]); });
    store_part<kLast>(address(edge / kPerStore), cut,
                      (kLast ? kPerStore - within : within) * sizeof(Stored));
  };
  store_edge.template operator()<true, Width / kPerStore>(place.first);
  store_edge.template operator()<false, kStores>(place.last);
}

}  // namespace warpfuse::cuda
