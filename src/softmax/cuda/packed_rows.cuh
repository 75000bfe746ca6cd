// Rows that move in 16-byte accesses, of a dtype known at compile time, at any alignment.
#pragma once

#include <cstdint>

#include "cuda/async_copy.cuh"
#include "softmax/cuda/pack_loads.cuh"
#include "softmax/cuda/pack_stores.cuh"
#include "softmax/cuda/plan.hpp"
#include "softmax/cuda/raw_bits.cuh"

namespace warpfuse::cuda {

/// A bit for each element of the packs that is not zero.
template <int Bytes, int Width, int Count>
__device__ __forceinline__ Bits<Width * Count> nonzero_bits(const MaskOperand& mask,
                                                            std::int64_t offset,
                                                            const Place& place) {
  const Packs<Bytes, Width, Count> packs(mask, offset, place);
  constexpr int kPerWord = 4 / Bytes;
  constexpr std::uint32_t kOnes = Bytes == 1 ? 0x01010101U : Bytes == 2 ? 0x00010001U : 1U;
  constexpr std::uint32_t kTops = kOnes << (8 * Bytes - 1);
  // Multiplying by this lines the elements' top bits up at the top of the word.
  constexpr std::uint32_t kGather = Bytes == 1 ? 0x00204081U : Bytes == 2 ? 0x8001U : 1U;
  const std::uint32_t counted =
      Bytes == 1 ? ~0U : static_cast<std::uint32_t>(mask.significant) * kOnes;

  std::uint32_t halves[2] = {};
#pragma unroll
  for (int i = Width * Count - kPerWord; i >= 0; i -= kPerWord) {
    const std::uint32_t word = packs.words[i / Width][i % Width / kPerWord];
    const std::uint32_t tops = (((word & ~kTops) + ~kTops) | (word & counted)) & kTops;
    halves[i / 32] = __funnelshift_l(tops * kGather, halves[i / 32], kPerWord);
  }
  return static_cast<Bits<Width * Count>>(std::uint64_t{halves[1]} << 32U | halves[0]);
}

template <class Stored, int Count>
struct PackedRows {
  using T = float;
  static constexpr int kWidth = kPackWidth<Stored>;
  static constexpr int kSize = kWidth * Count;
  static constexpr Batch kBatch{kWidth, Count};
  static constexpr int kRank = kPackedRowRank;
  static constexpr bool kLong = Count >= kManyPacks;

  using Values = FloatPacks<Stored, kWidth, Count, /*kMayShift=*/!kLong>;

  static __device__ __forceinline__ Teams teams(Teams planned) {
    return {kLong ? kBlockLog2 : planned.lanes_log2, 0};
  }

  static __device__ __forceinline__ Bits<kSize> kept(const MaskOperand& mask, std::int64_t offset,
                                                     const Place& place) {
    const Bits<kSize> inside = place.inside<kSize>();
    if (mask.data == nullptr) return inside;
    if (mask.stride == 0) {
      return inside != 0 && (load_bits(mask.data, offset, mask.bytes) & mask.significant) != 0
                 ? inside
                 : 0;
    }
    return inside &
           (mask.bytes == 1 ? nonzero_bits<1, kWidth, Count>(mask, offset, place)
                            : nonzero_bits<sizeof(Stored), kWidth, Count>(mask, offset, place));
  }

  /// Calls `use(first, values)` for runs of the elements of an operand that is Stored or float.
  template <class Use>
  static __device__ __forceinline__ void read_either(const RowOperand& from, std::int64_t offset,
                                                     const Place& place, const Use& use) {
    if (!kIs16Bit<Stored> || from.dtype != DType::f32) {
      use(0, FloatPacks<Stored, kWidth, Count>(from, offset, place));
    } else if constexpr (kIs16Bit<Stored>) {
      // A pack at a time, to take no more registers.
#pragma unroll 1
      for (int p = 0; p < Count; ++p)
        use(p * kWidth,
            FloatPacks<float, kWidth, 1>(from, offset + p * place.step, place.of_pack<kWidth>(p)));
    }
  }

  template <class Value>
  static __device__ __forceinline__ void write(const RowOperand& to, std::int64_t offset,
                                               const Place& place, const Value& value) {
    write_packs<Stored, kWidth, Count>(to, offset, place, value);
  }

  template <class Value>
  static __device__ __forceinline__ void write_either(const RowOperand& to, std::int64_t offset,
                                                      const Place& place, const Value& value) {
    if constexpr (kIs16Bit<Stored>) {
      if (to.dtype == DType::f32)
        return write_packs<float, kWidth, Count>(to, offset, place, value);
    }
    write(to, offset, place, value);
  }

  /// Starts the elements on their way to the L2 cache.
  static __device__ __forceinline__ void prefetch(const RowOperand& from, std::int64_t offset,
                                                  const Place& place) {
    if (place.last == 0 || offset < from.first_wide) return;
    const Stored* start = from.as<Stored>() + offset;
#pragma unroll
    for (int p = 0; p < Count; ++p) prefetch_to_l2(start + place.distance_to<kWidth>(p));
  }
};

}  // namespace warpfuse::cuda
