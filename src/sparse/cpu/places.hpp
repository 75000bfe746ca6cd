// Reads a pattern of any format, width and stride as blocks of plain numbers.
#pragma once

#include <array>
#include <cstdint>

#include "core/element.hpp"
#include "sparse/cpu/tasks.hpp"

namespace warpfuse::cpu::sparse {

/// Calls `f(Tag<Index>{})` for the type of indices that have 4 or 8 bytes.
template <class F>
auto visit_index(const Indices& indices, const F& f) {
  return indices.width == 4 ? f(Tag<std::int32_t>{}) : f(Tag<std::int64_t>{});
}

void read_indices(const Indices& from, std::int64_t first, std::int64_t count, std::int64_t* to);
void write_indices(const std::int64_t* from, std::int64_t count, const Indices& to,
                   std::int64_t first);

/// The first position in [0, count) of ascending indices that holds `value` or more, or else count.
std::int64_t first_not_below(const Indices& indices, std::int64_t count, std::int64_t value);

/// The rows and columns of entries [begin, end), a block at a time, in range or not. An entry past
/// a CSR pattern's last row has the row `row_count`.
class Places {
 public:
  static constexpr std::int64_t kBlock = 512;
  static constexpr std::int64_t kOverrun = 8;

  Places(const Entries& entries, std::int64_t begin, std::int64_t end);

  /// Reads the next block, if there is one.
  bool next();

  std::int64_t first;  ///< the block's first entry
  std::int64_t count = 0;
  std::array<std::int64_t, kBlock + kOverrun> rows;
  std::array<std::int64_t, kBlock> columns;

 private:
  template <class Index>
  void expand_rows();

  Entries entries_;
  std::int64_t end_;
  std::int64_t row_ = 0;
};

/// Calls `f(entry, row, column)` for entries [begin, end).
template <class F>
void for_each_place(const Entries& entries, std::int64_t begin, std::int64_t end, const F& f) {
  for (Places places(entries, begin, end); places.next();) {
    const std::int64_t first = places.first;
    const std::int64_t count = places.count;
    for (std::int64_t i = 0; i < count; ++i) f(first + i, places.rows[i], places.columns[i]);
  }
}

}  // namespace warpfuse::cpu::sparse
