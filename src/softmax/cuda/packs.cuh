// Wide loads and stores of packs that need not be aligned, nor whole.
//
// A misaligned pack is read as the aligned words round it, and shifted into place. Those words may
// hold a neighbouring row's elements, but a pack that would leave the array is read one element at
// a time.
#pragma once

#include <cstdint>

#include "core/element.hpp"
#include "softmax/cuda/place.cuh"

#ifndef STORE
#define STORE(p, v) __stwb(p, v)
#endif
#ifndef LOAD
#define LOAD(p) (*(p))
#endif
namespace warpfuse::cuda {

template <int Words>
__device__ __forceinline__ void load_words(const char* from, std::uint32_t* to) {
  if constexpr (Words == 1) {
    to[0] = *reinterpret_cast<const std::uint32_t*>(from);
  } else if constexpr (Words == 2) {
    const uint2 two = *reinterpret_cast<const uint2*>(from);
    to[0] = two.x, to[1] = two.y;
  } else {
#pragma unroll
    for (int w = 0; w < Words; w += 4) {
      const uint4 four = LOAD(reinterpret_cast<const uint4*>(from + 4 * w));
      to[w] = four.x, to[w + 1] = four.y, to[w + 2] = four.z, to[w + 3] = four.w;
    }
  }
}

/// What is known at compile time of whether an operand is aligned like the frame.
enum class Aligned : std::uint8_t { yes, no, maybe };

/// A thread's packs of one operand, as memory holds them. Elements outside the row are arbitrary.
template <int ElementBytes, int Width, int Count, Aligned kAligned>
struct Packs {
  static constexpr int kWords = ElementBytes * Width / 4;
  std::uint32_t words[Count][kWords];

  __device__ __forceinline__ Packs(const RowOperand& from, std::int64_t row, const Place& place) {
    const char* start = from.as<const char>() + (row + place.column) * ElementBytes;
    if (kAligned == Aligned::yes || (kAligned == Aligned::maybe && from.aligned)) {
      read</*Shifted=*/false>(from, start, place);
    } else {
      read</*Shifted=*/true>(from, start, place);
    }
  }

 private:
  /// The words of the widest load.
  static constexpr int kUnit = kWords < 4 ? kWords : 4;
  using Element = std::conditional_t<ElementBytes == 1, std::uint8_t,
                                     std::conditional_t<ElementBytes == 2, std::uint16_t, std::uint32_t>>;

  template <bool Shifted>
  __device__ __forceinline__ void read(const RowOperand& from, const char* start,
                                       const Place& place) {
    constexpr int kLoaded = kWords + (Shifted ? kUnit : 0);
    const int shift = Shifted ? reinterpret_cast<std::uintptr_t>(start) & (4 * kUnit - 1) : 0;
    const char* aligned = start - shift;
    const int step = place.step * ElementBytes;
    const int wanted = (place.packs - 1) * step;
    const int reachable = static_cast<int>(
        max(min(from.end - aligned - 4 * kLoaded, static_cast<std::ptrdiff_t>(wanted)), -1L));
    const bool starts_inside = aligned >= from.begin;
    const auto is_wide = [&](int p) { return p * step <= reachable && (p > 0 || starts_inside); };

    std::uint32_t loaded[Count][kLoaded] = {};
#pragma unroll
    for (int p = 0; p < Count; ++p) {
      if (is_wide(p)) {
#pragma unroll
        for (int w = 0; w < kLoaded; w += kUnit)
          load_words<kUnit>(aligned + p * step + 4 * w, loaded[p] + w);
      }
    }
#pragma unroll
    for (int p = 0; p < Count; ++p) {
      if constexpr (Shifted) shift_down(loaded[p], shift);
#pragma unroll
      for (int w = 0; w < kWords; ++w) words[p][w] = loaded[p][w];
    }

    if (starts_inside && reachable >= wanted) return;
#pragma unroll 1
    for (int p = 0; p < place.packs; ++p) {
      if (!is_wide(p)) read_narrow(p, reinterpret_cast<const Element*>(start + p * step), place);
    }
  }

  template <int ByWords>
  static __device__ __forceinline__ void shift_words_if(std::uint32_t (&loaded)[kWords + kUnit], int bytes) {
    if constexpr (ByWords < kUnit) {
#pragma unroll
      for (int w = 0; w < kWords + ByWords; ++w) loaded[w] = (bytes & 4 * ByWords) != 0 ? loaded[w + ByWords] : loaded[w];
    }
  }

  static __device__ __forceinline__ void shift_down(std::uint32_t (&loaded)[kWords + kUnit],
                                                    int bytes) {
    shift_words_if<2>(loaded, bytes);
    shift_words_if<1>(loaded, bytes);
    if constexpr (ElementBytes < 4) {
#pragma unroll
      for (int w = 0; w < kWords; ++w) loaded[w] = __funnelshift_r(loaded[w], loaded[w + 1], 8 * bytes);
    }
  }

  __device__ __forceinline__ void read_narrow(int pack, const Element* elements,
                                              const Place& place) {
    std::uint32_t gathered[kWords] = {};
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      if (pack * Width + i >= place.first && pack * Width + i < place.last)
        gathered[i * ElementBytes / 4] |= std::uint32_t{elements[i]} << i * ElementBytes % 4 * 8;
    }
#pragma unroll
    for (int p = 0; p < Count; ++p) {
#pragma unroll
      for (int w = 0; w < kWords; ++w) words[p][w] = p == pack ? gathered[w] : words[p][w];
    }
  }
};

/// Packs of floats of any width, widened when they are used.
template <class Stored, int Width, int Count, Aligned kAligned>
struct FloatPacks : Packs<sizeof(Stored), Width, Count, kAligned> {
  using Packs<sizeof(Stored), Width, Count, kAligned>::Packs;

  __device__ __forceinline__ float operator[](int i) const {
    const std::uint32_t word = this->words[i / Width][i % Width * sizeof(Stored) / 4];
    if constexpr (std::is_same_v<Stored, BFloat16>) {
      return __uint_as_float(i % 2 == 0 ? word << 16U : word & 0xffff0000U);
    } else if constexpr (std::is_same_v<Stored, Half>) {
      return __half22float2(__builtin_bit_cast(__half2_raw, word)).*(i % 2 == 0 ? &float2::x : &float2::y);
    } else {
      return __uint_as_float(word);
    }
  }

  /// Makes later uses widen again, where the compiler would keep twice the registers.
  __device__ __forceinline__ void stay_packed() {
#pragma unroll
    for (int w = 0; w < Count * this->kWords; ++w)
      asm volatile("" : "+r"(this->words[w / this->kWords][w % this->kWords]));
  }
};

/// Two values, rounded in one instruction.
template <class Stored>
__device__ __forceinline__ std::uint32_t round_pair(float low, float high) {
  std::uint32_t word;
  if constexpr (std::is_same_v<Stored, Half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
}

/// Writes `value(i)` for the thread's elements of a row that is aligned like the frame. The
/// values are computed even if `to` is absent.
template <class Stored, int Width, int Count, class Value>
__device__ __forceinline__ void write_packs(const Operand& to, std::int64_t row, const Place& place, const Value& value) {
  constexpr int kPerWord = 4 / sizeof(Stored);
#pragma unroll
  for (int p = 0; p < Count; ++p) {
    if (p >= place.packs) break;
    std::uint32_t words[Width / kPerWord];
#pragma unroll
    for (int i = 0; i < Width; i += kPerWord) {
      if constexpr (kPerWord == 1) {
        words[i] = __float_as_uint(value(p * Width + i));
      } else {
        const float low = value(p * Width + i);
        words[i / 2] = round_pair<Stored>(low, value(p * Width + i + 1));
      }
    }
    if (to.data == nullptr) continue;
    Stored* pack = to.as<Stored>() + (row + place.column) + p * place.step;
    const int first = p == 0 ? place.first : 0;
    if (first == 0 && (p + 1) * Width <= place.last) {
#pragma unroll
      for (int w = 0; w < Width / kPerWord; w += 4)
        STORE(reinterpret_cast<uint4*>(pack) + w / 4, make_uint4(words[w], words[w + 1], words[w + 2], words[w + 3]));
      continue;
    }
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      if (i < first || p * Width + i >= place.last) continue;
      if constexpr (kPerWord == 1) {
        pack[i] = __uint_as_float(words[i]);
      } else {
        pack[i].bits = static_cast<std::uint16_t>(words[i / 2] >> i % 2 * 16);
      }
    }
  }
}

}  // namespace warpfuse::cuda
