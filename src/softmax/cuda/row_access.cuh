// The two ways that a thread moves its part of a row. Each kernel is written once, over both.
//
// PackedRows makes 16-byte accesses of a dtype known at compile time, at any alignment. StridedRows
// takes any dtype and stride at run time.
#pragma once

#include <cstdint>
#include <utility>

#include "cuda/access.cuh"
#include "cuda/warp.cuh"
#include "softmax/cuda/pack_stores.cuh"
#include "softmax/cuda/packs.cuh"
#include "softmax/cuda/plan.hpp"
#include "softmax/cuda/raw_bits.cuh"

#ifdef ONLY_BF16
#define ONLY_PACKED && false
#else
#define ONLY_PACKED
#endif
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
__device__ __forceinline__ Bits<Width * Count> nonzero_bits(const MaskOperand& mask, std::int64_t offset,
                                                            const Place& place) {
  const Packs<Bytes, Width, Count> packs(mask, offset, place);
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

template <class Stored, int Count>
struct PackedRows {
  using T = float;
  static constexpr int kWidth = kPackBytes / sizeof(Stored);
  static constexpr int kSize = kWidth * Count;
  static constexpr Batch kBatch{kWidth, Count};
  static constexpr int kRank = kPackedRowRank;
  static constexpr bool kLong = Count > kFewPacks;

  using Values = FloatPacks<Stored, kWidth, Count, /*kMayShift=*/!kLong>;

  static __device__ __forceinline__ Teams teams(Teams planned) {
    return {kLong ? kBlockLog2 : planned.lanes_log2, 0};
  }

  static __device__ __forceinline__ Bits<kSize> kept(const MaskOperand& mask, std::int64_t offset,
                                                     const Place& place) {
    const Bits<kSize> inside = place.inside<kSize>();
    if (mask.data == nullptr) return inside;
    if (mask.stride == 0) {
      return inside != 0 && (load_bits(mask.data, offset, mask.bytes) & mask.significant) != 0 ? inside : 0;
    }
    return inside & (mask.bytes == 1 ? nonzero_bits<1, kWidth, Count>(mask, offset, place)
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
        use(p * kWidth, FloatPacks<float, kWidth, 1>(from, offset + p * place.step, place.of_pack<kWidth>(p)));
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
      if (to.dtype == DType::f32) return write_packs<float, kWidth, Count>(to, offset, place, value);
    }
    write(to, offset, place, value);
  }

  /// Starts the elements on their way to the L2 cache.
  static __device__ __forceinline__ void prefetch(const RowOperand& from, std::int64_t offset,
                                                  const Place& place) {
    if (place.last == 0 || offset < from.first_wide) return;
    const Stored* start = from.as<Stored>() + offset;
#pragma unroll
    for (int p = 0; p < Count; ++p)
      asm volatile("prefetch.global.L2 [%0];" ::"l"(start + place.distance_to<kWidth>(p)));
  }
};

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

    __device__ __forceinline__ Values(const RowOperand& from, std::int64_t offset, const Place& place) {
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
    const bool follows = length == __shfl_sync(kAllLanes, length, 0) && target.offset == first + lane * length;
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

/// Calls `f(Tag<Access>{})` with the access that holds `batch` of each row of `dtype`.
template <Direction kDirection, class F>
void visit_access(DType dtype, Batch batch, const F& f) {
  visit_stored(dtype, [&]<class Stored>(Tag<Stored>) {
    const auto try_count = [&]<int kCount>() {
      constexpr DType kDType = kDTypeOf<Stored>;
#ifdef ONLY_BF16
      if constexpr (kDType == DType::bf16) {
#endif
      if constexpr (has_kernel(kDirection, kDType, {1, kCount}) ONLY_PACKED) {
        using Compute = std::conditional_t<kIs16Bit<Stored>, float, Stored>;
        if (batch.width == 1 && batch.packs == kCount) f(Tag<StridedRows<Compute, kCount>>{});
      }
      if constexpr (has_kernel(kDirection, kDType, {pack_width(kDType), kCount})) {
        if (batch.width > 1 && batch.packs == kCount) f(Tag<PackedRows<Stored, kCount>>{});
      }
#ifdef ONLY_BF16
      }
#endif
    };
    if constexpr (kKindOf<Stored> == Kind::real) {
      [&]<int... kCounts>(std::integer_sequence<int, kCounts...>) {
        (try_count.template operator()<kCounts + 1>(), ...);
      }(std::make_integer_sequence<int, kMostHeld>{});
    }
  });
}

}  // namespace warpfuse::cuda
