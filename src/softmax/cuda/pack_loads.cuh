// Wide loads of packs that need not be aligned, nor whole.
//
// A misaligned pack is read as the aligned words round it, and shifted into place. Those words may
// hold a neighbouring row's elements, but a thread whose words would leave the array reads its
// elements one by one.
#pragma once

#include <cstdint>

#include "core/element.hpp"
#include "softmax/cuda/place.cuh"
#include "softmax/cuda/row_operand.hpp"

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
      const uint4 four = *reinterpret_cast<const uint4*>(from + 4 * w);
      to[w] = four.x, to[w + 1] = four.y, to[w + 2] = four.z, to[w + 3] = four.w;
    }
  }
}

/// A thread's packs of one operand, as memory holds them. Elements outside the row are arbitrary.
/// Without `kMayShift` the operand must be aligned like the frame.
template <int ElementBytes, int Width, int Count, bool kMayShift = true>
struct Packs {
  static constexpr int kWords = ElementBytes * Width / 4;
  std::uint32_t words[Count][kWords];

  __device__ __forceinline__ Packs(const RowOperand& from, std::int64_t offset,
                                   const Place& place) {
    const auto* start = from.as<const Element>() + offset;
    if (place.last == 0) {
      unrolled<Count * kWords>([&](int w) { words[w / kWords][w % kWords] = 0; });
    } else if (offset < from.first_wide ||
               offset + place.distance_to<Width>(Count - 1) > from.last_wide) {
      read_narrow(start, place);
    } else if (kMayShift && !from.aligned) {
      read_shifted(start, place);
    } else {
      unrolled<Count>([&](int p) { load_words<kWords>(pack_at(start, place, p), words[p]); });
    }
  }

 private:
  /// The words of the widest load.
  static constexpr int kUnit = kWords < 4 ? kWords : 4;
  using Element =
      std::conditional_t<ElementBytes == 1, std::uint8_t,
                         std::conditional_t<ElementBytes == 2, std::uint16_t, std::uint32_t>>;
  using Window = std::uint32_t[kWords + kUnit];

  static __device__ __forceinline__ const char* pack_at(const Element* start, const Place& place,
                                                        int p) {
    return reinterpret_cast<const char*>(start + place.distance_to<Width>(p));
  }

  template <int ByWords>
  static __device__ __forceinline__ void shift_words(Window& window, int bytes) {
    if constexpr (ByWords < kUnit) {
      unrolled<kWords + ByWords>(
          [&](int w) { window[w] = (bytes & 4 * ByWords) != 0 ? window[w + ByWords] : window[w]; });
    }
  }

  __device__ __forceinline__ void read_shifted(const Element* start, const Place& place) {
    const int bytes = static_cast<int>(reinterpret_cast<std::uintptr_t>(start)) & (4 * kUnit - 1);
    const auto* aligned =
        reinterpret_cast<const Element*>(reinterpret_cast<const char*>(start) - bytes);
    Window windows[Count];
    unrolled<Count>([&](int p) {
      load_words<kWords>(pack_at(aligned, place, p), windows[p]);
      load_words<kUnit>(pack_at(aligned, place, p) + 4 * kWords, windows[p] + kWords);
    });
    unrolled<Count>([&](int p) {
      Window& window = windows[p];
      shift_words<2>(window, bytes);
      shift_words<1>(window, bytes);
      unrolled<kWords>([&](int w) {
        words[p][w] =
            ElementBytes < 4 ? __funnelshift_r(window[w], window[w + 1], 8 * bytes) : window[w];
      });
    });
  }

  __device__ __forceinline__ void read_narrow(const Element* start, const Place& place) {
    constexpr int kPerWord = 4 / ElementBytes;
    const auto inside = place.inside<Width * Count>();
    unrolled<Width * Count>([&](int i) {
      const std::uint32_t element =
          has_bit(inside, i) ? start[i / Width * place.step + i % Width] : 0;
      std::uint32_t& word = words[i / Width][i % Width / kPerWord];
      word = i % kPerWord == 0 ? element : word | element << i % kPerWord * ElementBytes * 8;
    });
  }
};

/// Packs of floats of any width, widened when they are used.
template <class Stored, int Width, int Count, bool kMayShift = true>
struct FloatPacks : Packs<sizeof(Stored), Width, Count, kMayShift> {
  using Packs<sizeof(Stored), Width, Count, kMayShift>::Packs;
  static constexpr int kSize = Width * Count;

  __device__ __forceinline__ float operator[](int i) const {
    const std::uint32_t word = this->words[i / Width][i % Width * sizeof(Stored) / 4];
    if constexpr (std::is_same_v<Stored, BFloat16>) {
      return __uint_as_float(i % 2 == 0 ? word << 16U : word & 0xffff0000U);
    } else if constexpr (std::is_same_v<Stored, Half>) {
      const float2 pair = __half22float2(__builtin_bit_cast(__half2_raw, word));
      return i % 2 == 0 ? pair.x : pair.y;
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

}  // namespace warpfuse::cuda
