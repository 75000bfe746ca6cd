// A pattern as kernels see it.
#pragma once

#include <cstdint>

#include "core/portability.hpp"
#include "warpfuse/sparse.hpp"

namespace warpfuse::sparse_family {

/// The fewest bytes for indices up to `largest`.
constexpr int index_width(std::int64_t largest) { return largest <= INT32_MAX ? 4 : 8; }

using sparse::Format;

/// One comparison: a negative index is a huge unsigned one.
WARPFUSE_SHARED constexpr bool in_range(std::int64_t index, std::int64_t count) {
  return static_cast<std::uint64_t>(index) < static_cast<std::uint64_t>(count);
}

WARPFUSE_SHARED constexpr std::int64_t clamped(std::int64_t value, std::int64_t low,
                                               std::int64_t high) {
  return value < low ? low : value > high ? high : value;
}

/// int32, int64, or the low 16 bits of each index. Null data is an absent array.
struct Indices {
  void* data = nullptr;
  std::int64_t stride = 1;
  int width = 4;  ///< in bytes

  [[nodiscard]] WARPFUSE_SHARED bool given() const { return data != nullptr; }

  template <class Index>
  [[nodiscard]] WARPFUSE_SHARED Index* as() const {
    return static_cast<Index*>(data);
  }

  /// Not for 16 bits: see `Window`.
  WARPFUSE_SHARED std::int64_t operator[](std::int64_t i) const {
    return width == 4 ? as<std::int32_t>()[i * stride] : as<std::int64_t>()[i * stride];
  }

  WARPFUSE_SHARED void set(std::int64_t i, std::int64_t value) const {
    if (width == 2) as<std::uint16_t>()[i * stride] = static_cast<std::uint16_t>(value);
    if (width == 4) as<std::int32_t>()[i * stride] = static_cast<std::int32_t>(value);
    if (width == 8) as<std::int64_t>()[i * stride] = value;
  }

  /// In 4-byte words, for a kernel that reads only the low word of each index.
  [[nodiscard]] std::int64_t word_stride() const { return stride * width / 4; }

  /// `offset` counts elements of memory, as a Loop's do.
  [[nodiscard]] WARPFUSE_SHARED Indices advanced(std::int64_t offset) const {
    return {as<char>() + offset * width, stride, width};
  }
};

/// The caller's arrays, which may hold anything.
struct Entries {
  Format format = Format::csr;
  Indices rows;
  Indices columns;
  std::int64_t row_count = 0;
  std::int64_t column_count = 0;
  std::int64_t count = 0;

  [[nodiscard]] WARPFUSE_SHARED bool holds(std::int64_t row, std::int64_t column) const {
    return in_range(row, row_count) && in_range(column, column_count);
  }

  /// Another pattern of a batch.
  [[nodiscard]] WARPFUSE_SHARED Entries advanced(std::int64_t rows_offset,
                                                 std::int64_t columns_offset) const {
    Entries moved = *this;
    moved.rows = rows.advanced(rows_offset);
    moved.columns = columns.advanced(columns_offset);
    return moved;
  }
};

/// The 65,536 columns among which a row's lie, so that their low 16 bits tell them apart.
struct Window {
  /// A row's window serves this many rows after it too.
  static constexpr std::int64_t kRowsServed = 8192;
  static constexpr std::int64_t kColumns = 1 << 16;

  bool follows_diagonal = false;  ///< else it starts at column 0
  std::int64_t lowest_diagonal = 0;

  [[nodiscard]] WARPFUSE_SHARED std::int64_t start(std::int64_t row) const {
    return follows_diagonal ? row + lowest_diagonal : 0;
  }

  /// In the width of `start`, since a GPU is faster in 32 bits.
  template <class Index, class Low>
  WARPFUSE_SHARED static Index column(Index start, Low low_bits) {
    return start + ((low_bits - start) & 0xffff);
  }
};

}  // namespace warpfuse::sparse_family
