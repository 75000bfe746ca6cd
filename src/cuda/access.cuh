// The two ways that a thread moves its batch between memory and registers.
//
// Packed knows the dtype at compile time and makes wide, aligned accesses. Strided takes any dtype
// and stride at run time, so one instantiation covers every other layout. Both issue all of a
// batch's loads before using any. kWhole promises that the batch lies inside its run; without it,
// what lies beyond reads as `fill` and is not written.
#pragma once

#include <cstdint>

#include "core/element_access.hpp"
#include "cuda/tiling.hpp"

namespace warpfuse::cuda {

/// One operand, at the first element of a thread's batch.
struct Cursor {
  const Operand& operand;
  std::int64_t offset;
  std::int64_t stride;
  Share share;
};

template <class Stored, int Width>
struct Packed {
  static constexpr int kWidth = Width;
  static constexpr int kRank = kPackedRank;
  using Elements = Pack<Stored, Width>;
  /// For a real operand that goes with this one, element for element.
  using Part = Packed<Real<Stored>, Width>;

  template <bool kWhole, class T, int N>
  static __device__ __forceinline__ void read(const Cursor& at, T (&values)[N], T fill) {
    const Stored* first = at.operand.as<Stored>() + at.offset;
    Elements packs[N / Width] = {};
#pragma unroll
    for (int p = 0; p < N / Width; ++p) {
      const int start = p * at.share.step;
      if (kWhole || start + Width <= at.share.remaining) packs[p] = load_pack(first + start);
    }
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const int start = i / Width * at.share.step;
      const int position = start + i % Width;
      Stored stored = packs[i / Width].elements[i % Width];
      const bool inside = kWhole || position < at.share.remaining;
      if (!kWhole && i % Width + 1 < Width && inside && start + Width > at.share.remaining) {
        stored = load(first + position);  // the run ends within this pack
      }
      values[i] = inside ? with_sign(at.operand, convert<T>(stored)) : fill;
    }
  }

  template <bool kWhole, class T, int N>
  static __device__ __forceinline__ void write(const Cursor& at, const T (&values)[N]) {
    Stored* first = at.operand.as<Stored>() + at.offset;
#pragma unroll
    for (int p = 0; p < N / Width; ++p) {
      const int start = p * at.share.step;
      Elements pack;
#pragma unroll
      for (int i = 0; i < Width; ++i) {
        pack.elements[i] = convert<Stored>(with_sign(at.operand, values[p * Width + i]));
      }
      if (kWhole || start + Width <= at.share.remaining) {
        store_pack(first + start, pack);
      } else {
#pragma unroll
        for (int i = 0; i + 1 < Width; ++i) {
          if (start + i < at.share.remaining) store(first + start + i, pack.elements[i]);
        }
      }
    }
  }

 private:
  // Moved as built-in vectors: the compiler would split a struct of 16-bit fields into narrow
  // accesses.
  using Words = std::conditional_t<sizeof(Elements) == 16, uint4, uint2>;
  static_assert(sizeof(Words) == sizeof(Elements));

  static __device__ __forceinline__ Elements load_pack(const Stored* address) {
    return __builtin_bit_cast(Elements, Words(*reinterpret_cast<const Words*>(address)));
  }

  static __device__ __forceinline__ void store_pack(Stored* address, Elements pack) {
    *reinterpret_cast<Words*>(address) = __builtin_bit_cast(Words, pack);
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

  template <bool kWhole, class T, int N>
  static __device__ __forceinline__ void read(const Cursor& at, T (&values)[N], T fill) {
#pragma unroll
    for (T& value : values) value = T{};
    visit_stored(at.operand.dtype, [&]<class Stored>(Tag<Stored>) {
      if constexpr (kReadableAs<Stored, T>) {
        const Stored* address = at.operand.as<Stored>() + at.offset;
        Stored stored[N] = {};
#pragma unroll
        for (int i = 0; i < N; ++i, address += at.share.step * at.stride) {
          if (kWhole || i * at.share.step < at.share.remaining) stored[i] = load(address);
        }
#pragma unroll
        for (int i = 0; i < N; ++i) values[i] = convert<T>(stored[i]);
      }
    });
#pragma unroll
    for (int i = 0; i < N; ++i) {
      values[i] = kWhole || i * at.share.step < at.share.remaining
                      ? at.operand.apply_signs(values[i])
                      : fill;
    }
  }

  template <bool kWhole, class T, int N>
  static __device__ __forceinline__ void write(const Cursor& at, const T (&values)[N]) {
    visit_stored(at.operand.dtype, [&]<class Stored>(Tag<Stored>) {
      if constexpr (kWritableAs<T, Stored>) {
        Stored* address = at.operand.as<Stored>() + at.offset;
#pragma unroll
        for (int i = 0; i < N; ++i, address += at.share.step * at.stride) {
          if (kWhole || i * at.share.step < at.share.remaining) {
            store(address, convert<Stored>(at.operand.apply_signs(values[i])));
          }
        }
      }
    });
  }
};

/// Calls `f(std::bool_constant<kWhole>{})`, so that whole batches get code without bounds checks.
template <class F>
__device__ __forceinline__ void with_bounds(bool whole, F&& f) {
  if (whole) {
    f(std::true_type{});
  } else {
    f(std::false_type{});
  }
}

}  // namespace warpfuse::cuda
