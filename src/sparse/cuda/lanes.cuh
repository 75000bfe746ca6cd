// What a lane holds of a row of a dense operand, and how it finds and writes that.
#pragma once

#include <cstdint>

#include "sparse/cuda/elements.cuh"

namespace warpfuse::sparse_family {

/// `Width` neighbours along a row of a dense operand, as a lane holds them.
template <class T, int Width>
struct alignas(sizeof(T) * Width < 16 ? sizeof(T) * Width : 16) Lane {
  T at[Width];

  __device__ __forceinline__ void add(const Lane& other) {
#pragma unroll
    for (int i = 0; i < Width; ++i) at[i] = at[i] + other.at[i];
  }
};

/// Those neighbours as they are stored, which one access moves.
template <class Stored, int Width>
struct StoredLane {
  Word<sizeof(Stored) * Width> bits{};

  __device__ __forceinline__ void load(const void* address) {
    bits = *static_cast<const decltype(bits)*>(address);
  }

  __device__ __forceinline__ Computed<Stored> operator[](int i) const {
    return convert<Computed<Stored>>(__builtin_bit_cast(Pack<Stored, Width>, bits).elements[i]);
  }

  __device__ __forceinline__ void add_times(Computed<Stored> factor,
                                            Lane<Computed<Stored>, Width>& sums) const {
#pragma unroll
    for (int i = 0; i < Width; ++i) sums.at[i] = sums.at[i] + factor * (*this)[i];
  }
};

/// Finds the rows of a dense operand. An `Index` holds their stride in bytes.
template <class Stored, class Index>
class RowFinder {
 public:
  __device__ __forceinline__ RowFinder(const Stored* first, std::int64_t row_stride)
      : first_(first), row_bytes_(static_cast<Index>(row_stride * sizeof(Stored))) {}

  __device__ __forceinline__ const Stored* operator[](Index row) const {
    std::int64_t offset;
    if constexpr (sizeof(Index) == 8) {
      offset = row * row_bytes_;
    } else {
      // ptxas fuses this with the sum. C++ may widen the factors first, and `mad.wide` gets split.
      asm("mul.wide.s32 %0, %1, %2;" : "=l"(offset) : "r"(row), "r"(row_bytes_));
    }
    return reinterpret_cast<const Stored*>(reinterpret_cast<const char*>(first_) + offset);
  }

  /// If the operand is an out.
  __device__ __forceinline__ Stored* writable(Index row) const {
    return const_cast<Stored*>((*this)[row]);
  }

 private:
  const Stored* first_;
  Index row_bytes_;
};

/// Calls `f(Tag<Stored>, width, Tag<Index>)` for the kernel that suits a slicing.
template <class F>
void visit_slicing(DType dtype, const Slicing& slices, const F& f) {
  visit_inexact(dtype, [&]<class Stored>(Tag<Stored> stored) {
    if (slices.packed) {
      f(stored, std::integral_constant<int, kPackWidth<Stored>>{}, Tag<std::int32_t>{});
    } else {
      f(stored, std::integral_constant<int, 1>{}, Tag<std::int64_t>{});
    }
  });
}

/// The caller's out, at a lane's first column. Rows are the caller's to check.
template <class Stored>
struct LaneOut {
  Stored* first;
  std::int64_t row_stride;
  std::int64_t column_stride;
  int columns;  ///< of the lane's, those that exist
  bool packed;  ///< and if they all do
  bool conjugate;

  template <int Width>
  __device__ __forceinline__ LaneOut(const Dense& out, bool aligned, std::int64_t offset,
                                     std::int64_t column, std::int64_t width,
                                     std::integral_constant<int, Width>)
      : first(out.as<Stored>() + offset + column * out.column_stride),
        row_stride(out.row_stride),
        column_stride(out.column_stride),
        columns(static_cast<int>(clamped(width - column, 0, Width))),
        packed(aligned && columns == Width),
        conjugate(out.conjugate) {}

  template <class T, int Width>
  __device__ __forceinline__ void write(std::int64_t row, const Lane<T, Width>& sums) const {
    Stored* address = first + row * row_stride;
    Pack<Stored, Width> pack;
#pragma unroll
    for (int i = 0; i < Width; ++i) pack.elements[i] = convert<Stored>(with_sign(sums.at[i]));
    if (Width > 1 && packed) return store_once(reinterpret_cast<decltype(pack)*>(address), pack);
#pragma unroll
    for (int i = 0; i < Width; ++i, address += column_stride) {
      if (i < columns) store(address, pack.elements[i]);
    }
  }

  /// With atomics.
  template <int Width>
  __device__ __forceinline__ void add(std::int64_t row, const Lane<Stored, Width>& sums) const;

 private:
  template <class T>
  __device__ __forceinline__ T with_sign(T value) const {
    return conjugate ? warpfuse::conjugate(value) : value;
  }
};

template <class Stored>
template <int Width>
__device__ __forceinline__ void LaneOut<Stored>::add(std::int64_t row,
                                                     const Lane<Stored, Width>& sums) const {
  Stored* address = first + row * row_stride;
#if __CUDA_ARCH__ >= 900
  if constexpr (std::is_same_v<Stored, float> && Width >= 4) {
    if (packed) {
#pragma unroll
      for (int i = 0; i < Width; i += 4) {
        atomicAdd(reinterpret_cast<float4*>(address + i),
                  {sums.at[i], sums.at[i + 1], sums.at[i + 2], sums.at[i + 3]});
      }
      return;
    }
  }
#endif
#pragma unroll
  for (int i = 0; i < Width; ++i, address += column_stride) {
    if (i < columns) add_atomically(address, with_sign(sums.at[i]));
  }
}

}  // namespace warpfuse::sparse_family
