// Rows that move one element at a time, of any dtype and stride.
#pragma once

#include <cstdint>

#include "cuda/access.cuh"
#include "cuda/warp.cuh"
#include "softmax/cuda/place.cuh"
#include "softmax/cuda/raw_bits.cuh"
#include "softmax/cuda/row_operand.hpp"

namespace warpfuse::cuda {

template <class Compute, int Count>
struct StridedRows {
  using T = Compute;
  static constexpr int kWidth = 1;
  static constexpr int kSize = Count;
  static constexpr Batch kBatch{kWidth, Count};
  static constexpr int kRank = kMaxLoopRank;
  static constexpr bool kLong = false;

  struct Values {
    static constexpr int kSize = Count;
    T values[kSize];

    __device__ __forceinline__ Values(const RowOperand& from, std::int64_t offset,
                                      const Place& place) {
      Strided::read(cursor(from, offset, place), values, T{});
    }
    __device__ __forceinline__ T operator[](int i) const { return values[i]; }
    __device__ __forceinline__ void stay_packed() {}
  };

  static __device__ __forceinline__ Teams teams(Teams planned) { return planned; }

  static __device__ __forceinline__ Bits<kSize> kept(const MaskOperand& mask, std::int64_t offset,
                                                     const Place& place) {
    if (mask.data == nullptr) return place.inside<kSize>();
    Bits<kSize> bits = 0;
    visit_unsigned(mask.bytes, [&]<class Element>(Tag<Element>) {
      const Element* first = mask.as<Element>() + offset;
#pragma unroll 4
      for (int i = 0; i < place.last; ++i) {
        const Element element = first[i * place.step * mask.stride];
        bits |= Bits<kSize>{(element & static_cast<Element>(mask.significant)) != 0} << i;
      }
    });
    return bits;
  }

  template <class Use>
  static __device__ __forceinline__ void read_either(const RowOperand& from, std::int64_t offset,
                                                     const Place& place, const Use& use) {
    use(0, Values(from, offset, place));
  }

  template <class Value>
  static __device__ __forceinline__ void write(const RowOperand& to, std::int64_t offset,
                                               const Place& place, const Value& value) {
    T values[kSize];
    unrolled<kSize>([&](int i) { values[i] = value(i); });
    if (to.data == nullptr) return;
    Cursor target = cursor(to, offset, place);
    if constexpr (sizeof(values) <= kMostBytesExchanged) {
      if (place.step == 1 && to.stride == 1) interleave_whole_rows(target, values);
    }
    Strided::write(target, values);
  }

  template <class Value>
  static __device__ __forceinline__ void write_either(const RowOperand& to, std::int64_t offset,
                                                      const Place& place, const Value& value) {
    write(to, offset, place, value);
  }

  static __device__ __forceinline__ void prefetch(const RowOperand&, std::int64_t, const Place&) {}

 private:
  static constexpr int kMostBytesExchanged = 64;

  /// If a warp's threads each hold one of 32 rows that follow each other, deals the values out
  /// again so that each store is coalesced.
  static __device__ __forceinline__ void interleave_whole_rows(Cursor& target, T (&values)[kSize]) {
    __shared__ T memory[kWarpsPerBlock][kWarp * kSize];
    const int lane = static_cast<int>(threadIdx.x) % kWarp;
    const int length = target.share.remaining;
    const std::int64_t first = __shfl_sync(kAllLanes, target.offset, 0);
    const bool follows =
        length == __shfl_sync(kAllLanes, length, 0) && target.offset == first + lane * length;
    if (!__all_sync(kAllLanes, follows)) return;

    T* rows = memory[threadIdx.x / kWarp];
    __syncwarp();
    unrolled<kSize>([&](int i) {
      if (i < length) rows[lane * length + i] = values[i];
    });
    __syncwarp();
    unrolled<kSize>([&](int i) {
      if (i < length) values[i] = rows[i * kWarp + lane];
    });
    target.offset = first + lane;
    target.share = {kWarp, kWarp * length};
  }

  static __device__ __forceinline__ Cursor cursor(const RowOperand& operand, std::int64_t offset,
                                                  const Place& place) {
    return {operand, offset, operand.stride, {place.step, place.last * place.step}};
  }
};

}  // namespace warpfuse::cuda
