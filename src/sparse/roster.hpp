// A small matrix's rows, sorted by length, so that a GPU can give each a team of the right size.
//
// Rows fall into *grades*. Grade 0 has the longest, and each later one has rows of at most half as
// many entries. Within a grade they keep their order.
#pragma once

#include <cstdint>

#include "sparse/entries.hpp"

namespace warpfuse::sparse_family {

/// Of rows and entries together. The shares of a larger matrix are faster than teams.
inline constexpr std::int64_t kMostListedItems = 1 << 19;
inline constexpr std::int64_t kLongestListedRow = 1 << 14;

/// Whether teams of one size would waste little. A survey's `longest` may be twice the truth.
constexpr bool has_even_rows(std::int64_t rows, std::int64_t entries, std::int64_t longest) {
  return longest <= 8 || (rows > 0 && longest / 4 <= entries / rows);
}

/// A row and its entries, in 8 bytes.
class ListedRow {
 public:
  static constexpr int kBits = 21;
  static_assert(kMostListedItems < 1 << kBits);

  WARPFUSE_SHARED explicit ListedRow(std::uint64_t bits) : bits_(bits) {}

  /// Within the arrays whatever `starts` holds.
  WARPFUSE_SHARED ListedRow(const Indices& starts, std::int64_t row, std::int64_t entries) {
    const std::int64_t begin = clamped(starts[row], 0, entries);
    const std::int64_t length = clamped(starts[row + 1], begin, entries) - begin;
    bits_ = static_cast<std::uint64_t>(row | begin << kBits | length << 2 * kBits);
  }

  [[nodiscard]] WARPFUSE_SHARED unsigned row() const { return field(0); }
  [[nodiscard]] WARPFUSE_SHARED unsigned begin() const { return field(1); }
  [[nodiscard]] WARPFUSE_SHARED unsigned length() const { return field(2); }

 private:
  [[nodiscard]] WARPFUSE_SHARED unsigned field(int i) const {
    return static_cast<unsigned>(bits_ >> i * kBits) & ((1U << kBits) - 1);
  }

  std::uint64_t bits_;
};

/// The head of a plan's section. A ListedRow for each row follows it.
struct Roster {
  static constexpr int kGrades = 12;
  static constexpr int kShortestLog2 = 2;

  /// Of a grade's longest row, except that grade 0 has no limit.
  WARPFUSE_SHARED static constexpr int length_log2(int grade) {
    return kGrades - 1 - grade + kShortestLog2;
  }

  WARPFUSE_SHARED static int grade_of(const ListedRow& row) {
    int grade = kGrades - 1;
    while (grade > 0 && row.length() > 1U << length_log2(grade)) --grade;
    return grade;
  }

  [[nodiscard]] WARPFUSE_SHARED ListedRow* rows() { return reinterpret_cast<ListedRow*>(this + 1); }
  [[nodiscard]] WARPFUSE_SHARED const ListedRow* rows() const {
    return reinterpret_cast<const ListedRow*>(this + 1);
  }

  /// Where each grade ends among the rows.
  std::uint32_t ends[kGrades];  // NOLINT(*-avoid-c-arrays): device code reads it
};

}  // namespace warpfuse::sparse_family
