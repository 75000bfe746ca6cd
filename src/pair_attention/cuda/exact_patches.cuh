// Moves small rectangles between registers and matrices of any dtype and strides.
#pragma once

#include <cstdint>

#include "core/element_access.hpp"
#include "cuda/tiling.hpp"
#include "pair_attention/stack.hpp"

namespace warpfuse::pair_attention::exact {

/// One matrix of a stack, from some element on.
struct Matrix {
  __device__ Matrix(const Stack& stack, std::int64_t offset)
      : elements(stack.elements),
        offset(offset),
        row_stride(stack.row_stride),
        column_stride(stack.column_stride) {}

  [[nodiscard]] __device__ Matrix from(int row, int column) const {
    Matrix rest = *this;
    rest.offset += row * row_stride + column * column_stride;
    return rest;
  }

  [[nodiscard]] __device__ Matrix transposed() const {
    Matrix other = *this;
    other.row_stride = column_stride;
    other.column_stride = row_stride;
    return other;
  }

  template <class Stored>
  [[nodiscard]] __device__ Stored* address(int row = 0, int column = 0) const {
    return elements.as<Stored>() + from(row, column).offset;
  }

  /// Whether every row is contiguous, and starts with an aligned pack.
  template <class Stored>
  [[nodiscard]] __device__ bool packs() const {
    const auto starts =
        reinterpret_cast<std::uintptr_t>(address<Stored>()) | row_stride * sizeof(Stored);
    return column_stride == 1 && starts % cuda::kPackBytes == 0;
  }

  const Operand& elements;
  std::int64_t offset;
  std::int64_t row_stride;
  std::int64_t column_stride;
};

/// How much of a matrix is left from a patch's corner on. Either may be negative.
struct Extent {
  int rows;
  int columns;
};

template <int Rows, int Columns, class F>
__device__ __forceinline__ void for_each_cell(const F& f) {
#pragma unroll
  for (int i = 0; i < Rows; ++i) {
#pragma unroll
    for (int j = 0; j < Columns; ++j) f(i, j);
  }
}

template <class T, int Rows, int Columns>
struct Patch {
  T at[Rows][Columns];

  /// Calls `f(row, column, value)`, which may change the value.
  template <class F>
  __device__ __forceinline__ void each(const F& f) {
    for_each_cell<Rows, Columns>([&](int i, int j) { f(i, j, at[i][j]); });
  }

  /// Appends a row, and gives up the first. Registers have no index, so this is how a loop that is
  /// not unrolled reaches each row.
  __device__ __forceinline__ Patch<T, 1, Columns> shift(const Patch<T, 1, Columns>& last = {}) {
    Patch<T, 1, Columns> first;
    each([&](int i, int j, T& value) {
      if (i == 0) first.at[0][j] = value;
      value = i + 1 < Rows ? at[(i + 1) % Rows][j] : last.at[0][j];
    });
    return first;
  }

  __device__ __forceinline__ void operator+=(const Patch& other) {
    each([&](int i, int j, T& value) { value += other.at[i][j]; });
  }
};

/// Calls `f(Tag<Stored>{})` for a dtype that goes with computing in T. A bias may be f32 with f64.
template <class T, class F>
__device__ __forceinline__ void visit_operand(DType dtype, const F& f) {
  if (dtype == DType::f32) return f(Tag<float>{});
  if constexpr (std::is_same_v<T, double>) {
    f(Tag<double>{});
  } else if (dtype == DType::f16) {
    f(Tag<Half>{});
  } else {
    f(Tag<BFloat16>{});
  }
}

using cuda::kPackWidth;

template <class Stored>
using WholePack = Pack<Stored, kPackWidth<Stored>>;

// Packs move as built-in vectors: a struct of 16-bit fields would be split into narrow accesses.

template <class Stored>
__device__ __forceinline__ WholePack<Stored> load_pack(const Stored* first) {
  const uint4 words = *reinterpret_cast<const uint4*>(first);
  return __builtin_bit_cast(WholePack<Stored>, words);
}

template <class Stored>
__device__ __forceinline__ void store_pack(Stored* first, WholePack<Stored> pack) {
  *reinterpret_cast<uint4*>(first) = __builtin_bit_cast(uint4, pack);
}

/// Calls `f(row, column, address)` for each cell that is inside the matrix.
template <class Stored, int Rows, int Columns, class F>
__device__ __forceinline__ void for_each_address(const Matrix& corner, Extent left, const F& f) {
  Stored* row = corner.address<Stored>();
#pragma unroll
  for (int i = 0; i < Rows; ++i, row += corner.row_stride) {
    Stored* address = row;
#pragma unroll
    for (int j = 0; j < Columns; ++j, address += corner.column_stride) {
      if (i < left.rows && j < left.columns) f(i, j, address);
    }
  }
}

/// If the rows move as packs, calls `take(row, column, element)` for each element and says so.
template <class Stored, int Rows, int Columns, class Take>
__device__ __forceinline__ bool load_packs(const Matrix& corner, Extent left, const Take& take) {
  constexpr int kWidth = kPackWidth<Stored>;
  if constexpr (Columns % kWidth == 0) {
    if (left.columns >= Columns && corner.packs<Stored>()) {
      const Stored* first = corner.address<Stored>();
      for_each_cell<Rows, Columns / kWidth>([&](int i, int p) {
        WholePack<Stored> pack{};
        if (i < left.rows) pack = load_pack(first + i * corner.row_stride + p * kWidth);
#pragma unroll
        for (int e = 0; e < kWidth; ++e) take(i, p * kWidth + e, pack.elements[e]);
      });
      return true;
    }
  }
  return false;
}

template <class T, class Stored, int Rows, int Columns>
__device__ __forceinline__ Patch<T, Rows, Columns> load_elements(const Matrix& corner,
                                                                 Extent left) {
  Patch<Stored, Rows, Columns> elements{};
  for_each_address<Stored, Rows, Columns>(corner, left, [&](int i, int j, const Stored* address) {
    elements.at[i][j] = load(address);
  });
  Patch<T, Rows, Columns> patch;
  patch.each([&](int i, int j, T& value) { value = convert<T>(elements.at[i][j]); });
  return patch;
}

/// What lies outside the matrix reads as 0.
template <class T, int Rows, int Columns, bool MayPack = true>
__device__ __forceinline__ Patch<T, Rows, Columns> load_patch(const Matrix& corner, Extent left) {
  Patch<T, Rows, Columns> patch;
  visit_operand<T>(corner.elements.dtype, [&]<class Stored>(Tag<Stored>) {
    const auto take = [&](int i, int j, Stored element) { patch.at[i][j] = convert<T>(element); };
    if constexpr (MayPack) {
      const auto take_transposed = [&](int j, int i, Stored element) { take(i, j, element); };
      if (load_packs<Stored, Rows, Columns>(corner, left, take) ||
          load_packs<Stored, Columns, Rows>(corner.transposed(), {left.columns, left.rows},
                                            take_transposed)) {
        return;
      }
    }
    if constexpr (kIs16Bit<Stored> && Rows > 1) {
      // A rare case, so its code is kept short.
      patch = {};
#pragma unroll 1
      for (int i = 0; i < Rows; ++i) {
        patch.shift(
            load_elements<T, Stored, 1, Columns>(corner.from(i, 0), {left.rows - i, left.columns}));
      }
    } else {
      patch = load_elements<T, Stored, Rows, Columns>(corner, left);
    }
  });
  if (corner.elements.negated) patch.each([](int, int, T& value) { value = -value; });
  return patch;
}

template <class T, int Columns>
__device__ __forceinline__ void store_row(const Matrix& start, int columns_left,
                                          Patch<T, 1, Columns> row) {
  if (start.elements.negated) row.each([](int, int, T& value) { value = -value; });
  visit_operand<T>(start.elements.dtype, [&]<class Stored>(Tag<Stored>) {
    constexpr int kWidth = kPackWidth<Stored>;
    if constexpr (Columns % kWidth == 0) {
      if (columns_left >= Columns && start.packs<Stored>()) {
#pragma unroll
        for (int first = 0; first < Columns; first += kWidth) {
          WholePack<Stored> pack;
#pragma unroll
          for (int e = 0; e < kWidth; ++e) pack.elements[e] = convert<Stored>(row.at[0][first + e]);
          store_pack(start.address<Stored>() + first, pack);
        }
        return;
      }
    }
    for_each_address<Stored, 1, Columns>(
        start, {1, columns_left},
        [&](int, int j, Stored* address) { store(address, convert<Stored>(row.at[0][j])); });
  });
}

template <class T, int Rows, int Columns>
__device__ __forceinline__ void store_patch(const Matrix& corner, Extent left,
                                            Patch<T, Rows, Columns> patch) {
#pragma unroll 1
  for (int i = 0; i < min(Rows, left.rows); ++i)
    store_row(corner.from(i, 0), left.columns, patch.shift());
}

/// For a matrix of T that is not negated.
template <class T, int Rows, int Columns>
__device__ __forceinline__ void add_to_patch(const Matrix& corner, Extent left,
                                             Patch<T, Rows, Columns> patch, bool overwrite) {
  const Extent earlier{overwrite ? 0 : left.rows, left.columns};
  if (!load_packs<T, Rows, Columns>(corner, earlier,
                                    [&](int i, int j, T sum) { patch.at[i][j] += sum; })) {
    patch += load_elements<T, T, Rows, Columns>(corner, earlier);
    return for_each_address<T, Rows, Columns>(
        corner, left, [&](int i, int j, T* address) { *address = patch.at[i][j]; });
  }
  for_each_cell<Rows, Columns / kPackWidth<T>>([&](int i, int p) {
    WholePack<T> pack;
#pragma unroll
    for (int e = 0; e < kPackWidth<T>; ++e) pack.elements[e] = patch.at[i][p * kPackWidth<T> + e];
    if (i < left.rows) store_pack(corner.address<T>(i) + p * kPackWidth<T>, pack);
  });
}

}  // namespace warpfuse::pair_attention::exact
