// Every target has 16-byte vectors, so this needs no dispatch.
#include "cpu/transpose.hpp"

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "cpu/cache.hpp"

HWY_BEFORE_NAMESPACE();
namespace warpfuse::cpu {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Each round interleaves the square's two halves, which rotates the bits of an element's index.
template <class Bits>
HWY_INLINE void transpose_square(const Bits* from, std::int64_t from_pitch, Bits* to,
                                 std::int64_t to_pitch) {
  constexpr int kSide = kTransposeSide<Bits>;
  const hn::Full128<Bits> tag;
  std::array<hn::Vec<decltype(tag)>, kSide> square;
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) square[i] = hn::LoadU(tag, from + i * from_pitch);
#pragma GCC unroll 4
  for (int rotated = 1; rotated < kSide; rotated *= 2) {
    const auto before = square;
#pragma GCC unroll 8
    for (int i = 0; i < kSide / 2; ++i) {
      square[2 * i] = hn::InterleaveLower(tag, before[i], before[i + kSide / 2]);
      square[2 * i + 1] = hn::InterleaveUpper(tag, before[i], before[i + kSide / 2]);
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) hn::StoreU(square[i], tag, to + i * to_pitch);
}

template <class Bits>
void prefetch(const Bits* first, std::int64_t pitch, std::int64_t runs, std::int64_t length) {
  for (std::int64_t run = 0; run < runs; ++run) {
    prefetch_run(first + run * pitch, length * std::int64_t{sizeof(Bits)});
  }
}

}  // namespace

template <class Bits>
void transpose(const Bits* from, std::int64_t from_pitch, Bits* to, std::int64_t to_pitch,
               std::int64_t rows, std::int64_t columns) {
  constexpr std::int64_t kSide = kTransposeSide<Bits>;
  // The last squares move back to overlap their neighbours.
  const auto square = [=](std::int64_t row, std::int64_t column) {
    row = std::min(row, rows - kSide);
    column = std::min(column, columns - kSide);
    transpose_square(from + row * from_pitch + column, from_pitch, to + column * to_pitch + row,
                     to_pitch);
  };
  // Lines that lie far apart may evict each other, so those are the ones finished in one go.
  if (std::abs(from_pitch) > std::abs(to_pitch)) {
    prefetch(from, from_pitch, rows, columns);
    for (std::int64_t row = 0; row < rows; row += kSide) {
      for (std::int64_t column = 0; column < columns; column += kSide) square(row, column);
    }
  } else {
    prefetch(to, to_pitch, columns, rows);
    for (std::int64_t column = 0; column < columns; column += kSide) {
      for (std::int64_t row = 0; row < rows; row += kSide) square(row, column);
    }
  }
}

using std::int64_t;
template void transpose(const std::uint8_t*, int64_t, std::uint8_t*, int64_t, int64_t, int64_t);
template void transpose(const std::uint16_t*, int64_t, std::uint16_t*, int64_t, int64_t, int64_t);
template void transpose(const std::uint32_t*, int64_t, std::uint32_t*, int64_t, int64_t, int64_t);
template void transpose(const std::uint64_t*, int64_t, std::uint64_t*, int64_t, int64_t, int64_t);

}  // namespace warpfuse::cpu
HWY_AFTER_NAMESPACE();
