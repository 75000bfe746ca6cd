// The two ways that a thread moves its batch between memory and registers.
//
// Packed knows the dtype at compile time and makes wide, aligned accesses. Strided takes any dtype
// and stride at run time, so one instantiation covers every other layout. Both issue all of a
// batch's loads before using any. What lies outside the run reads as `fill` and is not written.
#pragma once

#include <cstdint>

#include "core/element_access.hpp"
#include "cuda/async_copy.cuh"
#include "cuda/tiling.hpp"

namespace warpfuse::cuda {

/// One operand, at the first element of a thread's batch.
struct Cursor {
  const Operand& operand;
  std::int64_t offset;
  std::int64_t stride;
  Share share;
  /// For Packed: this many elements of the first pack precede the run, which fills the rest of it.
  int lead = 0;
};

template <class Stored, int Width>
struct Packed {
  static constexpr int kWidth = Width;
  static constexpr int kRank = kPackedRank;
  /// For a real operand that goes with this one, element for element.
  using Part = Packed<Real<Stored>, Width>;

  template <class T, int N>
  static __device__ __forceinline__ void read(const Cursor& at, T (&values)[N], T fill) {
    constexpr int kPacks = N / Width;
    const Stored* first = at.operand.as<Stored>() + at.offset;
    Elements filler;
#pragma unroll
    for (int i = 0; i < Width; ++i)
      filler.elements[i] = convert<Stored>(with_sign(at.operand, fill));

    Words packs[kPacks];
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      packs[p] = to_words(filler);
      if (is_whole(at.share, p))
        packs[p] = *reinterpret_cast<const Words*>(first + p * at.share.step);
    }
    if (const int cut = cut_pack<kPacks>(at.share); cut >= 0) {
#pragma unroll
      for (int i = 0; i + 1 < Width; ++i) {
        if (i < at.share.remaining % Width)
          filler.elements[i] = load(first + cut * at.share.step + i);
      }
#pragma unroll
      for (int p = 0; p < kPacks; ++p) packs[p] = p == cut ? to_words(filler) : packs[p];
    }
#pragma unroll
    for (int i = 0; i < N; ++i) {
      values[i] =
          with_sign(at.operand, convert<T>(to_elements(packs[i / Width]).elements[i % Width]));
      if (i + 1 < Width && i < at.lead) values[i] = fill;
    }
  }

  template <class T, int N>
  static __device__ __forceinline__ void write(const Cursor& at, const T (&values)[N]) {
    constexpr int kPacks = N / Width;
    Stored* first = at.operand.as<Stored>() + at.offset;
    Words packs[kPacks];
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      Elements pack;
#pragma unroll
      for (int i = 0; i < Width; ++i)
        pack.elements[i] = convert<Stored>(with_sign(at.operand, values[p * Width + i]));
      packs[p] = to_words(pack);
      if (p == 0 && at.lead > 0) {
#pragma unroll
        for (int i = 1; i < Width; ++i) {
          if (i >= at.lead) store(first + i, pack.elements[i]);
        }
      } else if (is_whole(at.share, p)) {
        *reinterpret_cast<Words*>(first + p * at.share.step) = packs[p];
      }
    }
    if (const int cut = cut_pack<kPacks>(at.share); cut >= 0) {
#pragma unroll
      for (int p = 1; p < kPacks; ++p) packs[0] = p == cut ? packs[p] : packs[0];
#pragma unroll
      for (int i = 0; i + 1 < Width; ++i) {
        if (i < at.share.remaining % Width)
          store(first + cut * at.share.step + i, to_elements(packs[0]).elements[i]);
      }
    }
  }

  /// Starts a batch of N on its way to the L2 cache. That is safe while earlier kernels still
  /// write.
  template <int N>
  static __device__ __forceinline__ void prefetch(const Cursor& at) {
    const Stored* first = at.operand.as<Stored>() + at.offset;
#pragma unroll
    for (int p = 0; p < N / Width; ++p) {
      if (is_whole(at.share, p)) prefetch_to_l2(first + p * at.share.step);
    }
  }

 private:
  using Elements = Pack<Stored, Width>;
  // Packs move as built-in vectors: a struct of 16-bit fields would be split into narrow accesses.
  using Words = std::conditional_t<sizeof(Elements) == 16, uint4, uint2>;

  static __device__ __forceinline__ Words to_words(Elements pack) {
    return __builtin_bit_cast(Words, pack);
  }
  static __device__ __forceinline__ Elements to_elements(Words pack) {
    return __builtin_bit_cast(Elements, pack);
  }

  static __device__ __forceinline__ bool is_whole(Share share, int pack) {
    return pack * share.step + Width <= share.remaining;
  }

  /// The pack within which the run ends, or -1.
  template <int kPacks>
  static __device__ __forceinline__ int cut_pack(Share share) {
    const int into_step = share.remaining & (share.step - 1);
    if (into_step == 0 || into_step >= Width || share.remaining < 0 ||
        share.remaining >= kPacks * share.step)
      return -1;
    return share.remaining >> (__ffs(share.step) - 1);
  }

  /// A negated operand is never packed.
  template <class T>
  static __device__ __forceinline__ T with_sign(const Operand& operand, T value) {
    return operand.conjugate ? conjugate(value) : value;
  }
};

struct Strided {
  static constexpr int kWidth = 1;
  static constexpr int kRank = kMaxLoopRank;
  using Part = Strided;

  template <class T, int N>
  static __device__ __forceinline__ void read(const Cursor& at, T (&values)[N], T fill) {
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = at.operand.apply_signs(fill);
    visit_stored(at.operand.dtype, [&]<class Stored>(Tag<Stored>) {
      if constexpr (std::is_same_v<Stored, T>) {
        load_each(at, values);
      } else if constexpr (kReadableAs<Stored, T>) {
        Stored stored[N] = {};
        load_each(at, stored);
#pragma unroll
        for (int i = 0; i < N; ++i)
          values[i] = is_inside(at.share, i) ? convert<T>(stored[i]) : values[i];
      }
    });
    // A branch, so that plain operands do not wait here for their loads.
    if (at.operand.conjugate || at.operand.negated) {
#pragma unroll
      for (int i = 0; i < N; ++i) values[i] = at.operand.apply_signs(values[i]);
    }
  }

  template <class T, int N>
  static __device__ __forceinline__ void write(const Cursor& at, const T (&values)[N]) {
    visit_stored(at.operand.dtype, [&]<class Stored>(Tag<Stored>) {
      if constexpr (kWritableAs<T, Stored>) {
        Stored* address = at.operand.as<Stored>() + at.offset;
#pragma unroll
        for (int i = 0; i < N; ++i, address += at.share.step * at.stride) {
          if (is_inside(at.share, i))
            store(address, convert<Stored>(at.operand.apply_signs(values[i])));
        }
      }
    });
  }

  /// A request for each element would cost as much as the loads.
  template <int N>
  static __device__ __forceinline__ void prefetch(const Cursor& /*at*/) {}

 private:
  static __device__ __forceinline__ bool is_inside(Share share, int element) {
    return element * share.step < share.remaining;
  }

  template <class Stored, int N>
  static __device__ __forceinline__ void load_each(const Cursor& at, Stored (&stored)[N]) {
    const Stored* address = at.operand.as<Stored>() + at.offset;
#pragma unroll
    for (int i = 0; i < N; ++i, address += at.share.step * at.stride) {
      if (is_inside(at.share, i)) stored[i] = load(address);
    }
  }
};

}  // namespace warpfuse::cuda
