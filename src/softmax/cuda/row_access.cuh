// The two ways that a thread moves its part of a row. Each kernel is written once, over both.
//
// PackedRows makes 16-byte accesses of a dtype known at compile time, at any alignment. StridedRows
// takes any dtype and stride at run time.
#pragma once

#include <cstdint>

#include "cuda/access.cuh"
#include "softmax/cuda/packs.cuh"
#include "softmax/cuda/raw_bits.cuh"

namespace warpfuse::cuda {

struct MaskOperand : RowOperand {
  int bytes;
  std::uint64_t significant;

  explicit MaskOperand(const RowOperand& mask)
      : RowOperand(mask),
        bytes(itemsize(mask.dtype)),
        significant(softmax_family::significant_bits(mask.dtype)) {}
};

/// A bit for each element of the packs that is not zero.
template <int Bytes, int Width, int Count>
__device__ __forceinline__ Bits<Width * Count> nonzero_bits(const MaskOperand& mask, std::int64_t row,
                                                            const Place& place) {
  const Packs<Bytes, Width, Count, Aligned::maybe> packs(mask, row, place);
  constexpr int kPerWord = 4 / Bytes;
  constexpr std::uint32_t kOnes = Bytes == 1 ? 0x01010101U : Bytes == 2 ? 0x00010001U : 1U;
  constexpr std::uint32_t kTops = kOnes << (8 * Bytes - 1);
  // Multiplying by this lines the elements' top bits up at the top of the word.
  constexpr std::uint32_t kGather = Bytes == 1 ? 0x00204081U : Bytes == 2 ? 0x8001U : 1U;
  const std::uint32_t counted = Bytes == 1 ? ~0U : static_cast<std::uint32_t>(mask.significant) * kOnes;

  std::uint32_t halves[2] = {};
#pragma unroll
  for (int i = Width * Count - kPerWord; i >= 0; i -= kPerWord) {
    const std::uint32_t word = packs.words[i / Width][i % Width / kPerWord];
    const std::uint32_t tops = (((word & ~kTops) + ~kTops) | (word & counted)) & kTops;
    halves[i / 32] = __funnelshift_l(tops * kGather, halves[i / 32], kPerWord);
  }
  return static_cast<Bits<Width * Count>>(std::uint64_t{halves[1]} << 32U | halves[0]);
}

template <class Stored, int Count, Aligned kFullSizeAligned, bool kWholeBlock>
struct PackedRows {
  using T = float;
  static constexpr int kWidth = kPackBytes / sizeof(Stored);
  static constexpr int kSize = kWidth * Count;
  static constexpr int kGroup = kWidth;
  static constexpr int kRank = kPackedRowRank;
  static constexpr bool kWalks = !kWholeBlock;

  using Values = FloatPacks<Stored, kWidth, Count, kFullSizeAligned>;

  /// A constant lets all of a thread's packs share one address register.
  static __device__ __forceinline__ Teams teams(Teams planned) {
    return {kWholeBlock ? kBlockLog2 : planned.lanes_log2, 0};
  }

  static __device__ __forceinline__ Bits<kSize> kept(const MaskOperand& mask, std::int64_t row,
                                                     const Place& place) {
    const Bits<kSize> inside = place.inside<kSize>();
    if (mask.data == nullptr) return inside;
    if (mask.stride == 0) {
      return inside != 0 && (load_bits(mask.data, row, mask.bytes) & mask.significant) != 0 ? inside : 0;
    }
    return inside & (mask.bytes == 1 ? nonzero_bits<1, kWidth, Count>(mask, row, place)
                                     : nonzero_bits<sizeof(Stored), kWidth, Count>(mask, row, place));
  }

  /// Calls `use(i, element)` for the elements of an operand that is either Stored or float.
  template <class Use>
  static __device__ __forceinline__ void read_either(const RowOperand& from, std::int64_t row,
                                                     const Place& place, int packs, const Use& use) {
    if (sizeof(Stored) == sizeof(float) || from.dtype != DType::f32) {
      const FloatPacks<Stored, kWidth, Count, Aligned::maybe> values(from, row, place);
      for_each_held<PackedRows>(packs, [&](int i) { use(i, values[i]); });
    } else {
    // Two packs at a time, to take no more registers.
#pragma unroll
    for (int skipped = 0; skipped < Count; skipped += 2) {
      const FloatPacks<float, kWidth, 2, Aligned::maybe> values(from, row, place.part<kWidth, 2>(skipped));
#pragma unroll
      for (int i = 0; i < 2 * kWidth; ++i) {
        if (skipped * kWidth + i < kSize) use(skipped * kWidth + i, values[i]);
      }
    }
    }
  }

  template <class Value>
  static __device__ __forceinline__ void write(const RowOperand& to, std::int64_t row,
                                               const Place& place, const Value& value) {
    write_packs<Stored, kWidth, Count>(to, row, place, value);
  }

  template <class Value>
  static __device__ __forceinline__ void write_either(const RowOperand& to, std::int64_t row,
                                                      const Place& place, const Value& value) {
    if constexpr (kIs16Bit<Stored>) {
      if (to.dtype == DType::f32)
        return write_packs<float, kWidth, Count>(to, row, place, value);
    }
    write(to, row, place, value);
  }

  /// Starts the elements on their way to the L2 cache.
  static __device__ __forceinline__ void prefetch(const RowOperand& from, std::int64_t row,
                                                  const Place& place) {
    const Stored* first = from.as<Stored>() + row + place.column;
#pragma unroll
    for (int p = 0; p < Count; ++p) {
      if (p < place.packs && (p > 0 || place.first == 0))
        asm volatile("prefetch.global.L2 [%0];" ::"l"(first + p * place.step));
    }
  }
};

template <class Compute, int Count>
struct StridedRows {
  using T = Compute;
  static constexpr int kWidth = 1;
  static constexpr int kSize = Count;
  static constexpr int kGroup = 4;
  static constexpr int kRank = kMaxLoopRank;
  static constexpr bool kWalks = true;

  struct Values {
    T values[kSize];

    __device__ __forceinline__ Values(const RowOperand& from, std::int64_t row, const Place& place) {
      Strided::read(cursor(from, row, place), values, T{});
    }
    __device__ __forceinline__ T operator[](int i) const { return values[i]; }
    __device__ __forceinline__ void stay_packed() {}
  };

  static __device__ __forceinline__ Teams teams(Teams planned) { return planned; }

  static __device__ __forceinline__ Bits<kSize> kept(const MaskOperand& mask, std::int64_t row,
                                                     const Place& place) {
    if (mask.data == nullptr) return place.inside<kSize>();
    Bits<kSize> bits = 0;
    visit_unsigned(mask.bytes, [&]<class Element>(Tag<Element>) {
      const Element* first = mask.as<Element>() + row + place.column * mask.stride;
#pragma unroll 8
      for (int i = 0; i < place.last; ++i) {
        const Element element = first[i * place.step * mask.stride];
        bits |= Bits<kSize>{(element & static_cast<Element>(mask.significant)) != 0} << i;
      }
    });
    return bits;
  }

  template <class Use>
  static __device__ __forceinline__ void read_either(const RowOperand& from, std::int64_t row,
                                                     const Place& place, int packs, const Use& use) {
    const Values values(from, row, place);
    for_each_held<StridedRows>(packs, [&](int i) { use(i, values[i]); });
  }

  template <class Value>
  static __device__ __forceinline__ void write(const RowOperand& to, std::int64_t row,
                                               const Place& place, const Value& value) {
    T values[kSize];
#pragma unroll
    for (int i = 0; i < kSize; ++i) values[i] = value(i);
    if (to.data != nullptr) Strided::write(cursor(to, row, place), values);
  }

  template <class Value>
  static __device__ __forceinline__ void write_either(const RowOperand& to, std::int64_t row,
                                                      const Place& place, const Value& value) {
    write(to, row, place, value);
  }

  static __device__ __forceinline__ void prefetch(const RowOperand&, std::int64_t, const Place&) {}

 private:
  static __device__ __forceinline__ Cursor cursor(const RowOperand& operand, std::int64_t row,
                                                  const Place& place) {
    return {operand, row + place.column * operand.stride, operand.stride,
            {place.step, place.last * place.step}};
  }
};

/// Calls `f(Tag<Access>{})` with the access that holds rows of `dtype` in this way.
template <Holding kHolding, Aligned kAligned, bool kBackward, class F>
void visit_access(DType dtype, const F& f) {
  visit_stored(dtype, [&]<class Stored>(Tag<Stored>) {
    constexpr int kCount = capacity(kHolding, kDTypeOf<Stored>, kBackward).packs;
#ifdef ONLY_BF16
    if constexpr (!std::is_same_v<Stored, BFloat16> || kHolding == Holding::strided) {} else
#endif
    if constexpr (kKindOf<Stored> != Kind::real) {
      return;
    } else if constexpr (kHolding == Holding::strided) {
      f(Tag<StridedRows<std::conditional_t<kIs16Bit<Stored>, float, Stored>, kCount>>{});
    } else if constexpr (sizeof(Stored) <= sizeof(float)) {
      f(Tag<PackedRows<Stored, kCount, kAligned, kHolding == Holding::many_packs>>{});
    }
  });
}

}  // namespace warpfuse::cuda
