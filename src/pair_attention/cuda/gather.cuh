// Reads a tile of the mask and the biases through their strides.
#pragma once

#include <cfloat>

#include "core/raw_element.hpp"
#include "cuda/mma.cuh"
#include "pair_attention/cuda/fragments.cuh"
#include "pair_attention/cuda/params.hpp"
#include "pair_attention/cuda/records.cuh"

namespace warpfuse::pair_attention {

/// Stands for a bias of NaN or +inf. Unlike those, it leaves a hidden key's -inf as it is.
inline constexpr float kPoison = FLT_MAX;
/// A row that kept one has a peak above this.
inline constexpr float kPoisonedPeak = 4 * kLargestTerm;

/// Of a matrix of terms. Past its edges, some of the last rows and columns repeat.
struct TilePlace {
  int row;
  int column;
  int rows;
  int columns;
};

/// Calls `f(square, element, value)`.
template <class Element, class F>
__device__ __forceinline__ void read_elements(const Stack& stack, std::int64_t offset,
                                              const TilePlace& at, const F& f) {
  const Element* rows[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    rows[half] = stack.elements.as<const Element>() + offset +
                 min(at.row + thread_row(half), at.rows - 1) * stack.row_stride;
  }
  for_each_element([&](int j, int e) {
    const int column = min(at.column + 8 * j + thread_column() + e % 2, at.columns - 1);
    f(j, e, rows[e / 2][column * stack.column_stride]);
  });
}

/// The same for a tile that is in registers already, as pairs.
template <class Stored, class F>
__device__ __forceinline__ void for_each_in_pairs(const unsigned (&pairs)[2 * kSquares],
                                                  const F& f) {
  for_each_element([&](int j, int e) {
    f(j, e, Stored{static_cast<std::uint16_t>(pairs[2 * j + e / 2] >> 16 * (e % 2))});
  });
}

/// The same for 16-bit floats, two at a time, if the layout allows.
template <class Stored, class F>
__device__ __forceinline__ bool read_pairs(const Stack& stack, std::int64_t offset,
                                           const TilePlace& at, const F& f) {
  const Stored* matrix = stack.elements.as<const Stored>() + offset;
  const auto word_at = [&](std::int64_t place) {
    return *reinterpret_cast<const unsigned*>(matrix + place);
  };
  const auto even = [&](std::int64_t stride, int length) {
    return ((stride | length | reinterpret_cast<std::uintptr_t>(matrix) / 2) & 1) == 0;
  };
  unsigned words[2 * kSquares];
  if (stack.column_stride == 1 && even(stack.row_stride, at.columns)) {
#pragma unroll
    for (int i = 0; i < 2 * kSquares; ++i) {
      words[i] = word_at(min(at.row + thread_row(i % 2), at.rows - 1) * stack.row_stride +
                         min(at.column + i / 2 * 8 + thread_column(), at.columns - 2));
    }
  } else if (stack.row_stride == 1 && even(stack.column_stride, at.rows)) {
    const int across = thread_row() % 8;
#pragma unroll
    for (int i = 0; i < 2 * kSquares; ++i) {
      words[i] = word_at(min(at.column + i / 2 * 8 + across, at.columns - 1) * stack.column_stride +
                         min(at.row + thread_row(i % 2) - across + thread_column(), at.rows - 2));
    }
#pragma unroll
    for (unsigned& word : words) word = cuda::transposed(word);
  } else {
    return false;
  }
  for_each_in_pairs<Stored>(words, f);
  return true;
}

/// The same for floats, along rows.
template <class F>
__device__ __forceinline__ bool read_float_pairs(const Stack& stack, std::int64_t offset,
                                                 const TilePlace& at, const F& f) {
  const float* matrix = stack.elements.as<const float>() + offset;
  const auto evens = stack.row_stride | at.columns | reinterpret_cast<std::uintptr_t>(matrix) / 4;
  if (stack.column_stride != 1 || evens % 2 != 0) return false;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float* row = matrix + min(at.row + thread_row(half), at.rows - 1) * stack.row_stride;
#pragma unroll
    for (int j = 0; j < kSquares; ++j) {
      const float2 pair = *reinterpret_cast<const float2*>(
          row + min(at.column + 8 * j + thread_column(), at.columns - 2));
      f(j, 2 * half, pair.x);
      f(j, 2 * half + 1, pair.y);
    }
  }
  return true;
}

/// A bit for each of 16 aligned bytes: whether it is nonzero.
__device__ __forceinline__ unsigned nonzero_bytes(const std::uint8_t* first) {
  const uint4 bytes = *reinterpret_cast<const uint4*>(first);
  const auto of_word = [](unsigned word) {
    const unsigned tops = (((word & 0x7f7f7f7fU) + 0x7f7f7f7fU) | word) & 0x80808080U;
    return tops * 0x00204081U >> 28;  // the product brings the four top bits together
  };
  return of_word(bytes.x) | of_word(bytes.y) << 4 | of_word(bytes.z) << 8 | of_word(bytes.w) << 12;
}

/// Calls `f(square, element, kept)` for a mask of bytes, if its lines are whole words of 16. Each
/// lane reads two words of the warp's rows, and the lanes exchange them as bits.
template <class F>
__device__ __forceinline__ bool read_byte_flags(const Stack& stack, std::int64_t offset,
                                                const TilePlace& at, const F& f) {
  constexpr int kWord = 16;
  const std::uint8_t* matrix = stack.elements.as<const std::uint8_t>() + offset;
  const bool by_rows = stack.column_stride == 1;
  const std::int64_t stride = by_rows ? stack.row_stride : stack.column_stride;
  const int length = by_rows ? at.columns : at.rows;
  const int lines = by_rows ? at.rows : at.columns;
  if ((!by_rows && stack.row_stride != 1) ||
      (stride | length | reinterpret_cast<std::uintptr_t>(matrix)) % kWord != 0) {
    return false;
  }
  const auto flags_at = [&](int line, int place) {
    return nonzero_bytes(matrix + min(line, lines - 1) * stride + min(place, length - kWord));
  };
  const int lane = threadIdx.x % cuda::kWarp;
  const int row = at.row + thread_row();
  const int line = by_rows ? row : at.column + 2 * lane;
  const int place = by_rows ? at.column + lane % 4 * kWord : row - lane / 4;
  const unsigned own = flags_at(line, place) | flags_at(line + (by_rows ? 8 : 1), place) << kWord;

#pragma unroll
  for (int j = 0; j < kSquares; ++j) {
    unsigned flags = cuda::shuffle(own, by_rows ? lane / 4 * 4 + j / 2 : 4 * j + lane % 4);
    flags >>= by_rows ? j % 2 * 8 + thread_column() : lane / 4;
    const unsigned next_column = by_rows ? 1U << 1 : 1U << kWord;
    const unsigned next_row = by_rows ? 1U << kWord : 1U << 8;
    f(j, 0, (flags & 1U) != 0);
    f(j, 1, (flags & next_column) != 0);
    f(j, 2, (flags & next_row) != 0);
    f(j, 3, (flags & next_row * next_column) != 0);
  }
  return true;
}

__device__ __forceinline__ void to_powers_of_two(Scores& sums) {
  constexpr float kLargestBias = kLargestTerm / kLog2E;
  float sizes[4]{};
  for_each_element([&](int j, int e) { sizes[e] += fabsf(sums[j][e]); });
  if ((sizes[0] + sizes[1]) + (sizes[2] + sizes[3]) < kLargestBias) {
    for_each_element([&](int j, int e) { sums[j][e] *= kLog2E; });
  } else {
    for_each_element([&](int j, int e) {
      float& sum = sums[j][e];
      if (sum == -INFINITY) return;
      sum = sum < INFINITY ? fminf(fmaxf(sum, -kLargestBias), kLargestBias) * kLog2E : kPoison;
    });
  }
}

/// The biases' sum as a power of two, and -inf where the mask hides an entry.
template <class Stored>
__device__ __forceinline__ void gather(Scores& sums, const Terms& terms,
                                       const Positions<int>& positions, int matrix,
                                       const TilePlace& at) {
  for_each_element([&](int j, int e) { sums[j][e] = 0; });
#pragma unroll 1
  for (const Stack& bias : terms.biases) {
    if (!bias.given()) continue;
    const std::int64_t offset = positions.offset(bias, matrix);
    const float sign = bias.elements.apply_signs(1.0F);
    const auto add = [&](int j, int e, auto value) { sums[j][e] += sign * convert<float>(value); };
    if (bias.elements.dtype == DType::f32) {
      if (!read_float_pairs(bias, offset, at, add)) read_elements<float>(bias, offset, at, add);
    } else if (!read_pairs<Stored>(bias, offset, at, add)) {
      read_elements<Stored>(bias, offset, at, add);
    }
  }

  to_powers_of_two(sums);

  if (!terms.mask.given()) return;
  const std::int64_t offset = positions.offset(terms.mask, matrix);
  const auto hide = [&](int j, int e, bool kept) { sums[j][e] = kept ? sums[j][e] : -INFINITY; };
  // Past the edge, the mask and a bias may repeat different columns, which would uncover a NaN.
  if (at.column + kTile > at.columns) {
    for_each_element([&](int j, int e) {
      hide(j, e, at.column + 8 * j + thread_column() + e % 2 < at.columns);
    });
  }
  if (terms.mask_bits == 0xff && read_byte_flags(terms.mask, offset, at, hide)) return;
  visit_unsigned(terms.mask_bytes, [&]<class Bits>(Tag<Bits>) {
    read_elements<Bits>(terms.mask, offset, at, [&](int j, int e, Bits bits) {
      hide(j, e, (bits & static_cast<Bits>(terms.mask_bits)) != 0);
    });
  });
}

/// Where this thread's part of a prepared tile starts. Each square is a warp's width on.
__device__ __forceinline__ float4* prepared_part(const Stack& prepared, std::int64_t offset,
                                                 std::int64_t tile) {
  const int thread = threadIdx.x % kTeam;
  return reinterpret_cast<float4*>(prepared.elements.as<float>() + offset) +
         tile * kTeam * kSquares + thread / cuda::kWarp * cuda::kWarp * kSquares +
         thread % cuda::kWarp;
}

}  // namespace warpfuse::pair_attention
