// What a plan holds, and where. It follows from sizes, index widths and the survey alone, so the
// plan needs no header and nothing waits to learn it.
#pragma once

#include <cstdint>

#include "sparse/entries.hpp"

namespace warpfuse::sparse_family {

inline constexpr int kPlanAlignment = 16;

struct Section {
  std::int64_t count = 0;
  int width = 0;  ///< of an element, in bytes; 0 if the plan has no such section
  std::int64_t offset = 0;

  [[nodiscard]] bool kept() const { return width != 0; }
  [[nodiscard]] std::int64_t bytes() const { return count * width; }
};

/// Rows and columns are those of the planned matrix, which may be the pattern's transpose.
struct PlanLayout {
  bool transposed = false;
  std::int64_t row_count = 0;
  std::int64_t column_count = 0;

  Section starts;   ///< without it, the caller's `indptr` serves
  Section order;    ///< without it, the entries are in order as they are
  Section columns;  ///< without it, the caller's serve, through `order` if there is one
  Section cuts;
  Section roster;
  Window window;  ///< for columns of 16 bits
  std::int64_t bytes = 0;

  [[nodiscard]] std::int64_t words() const { return bytes / 4; }
};

/// The bytes that a plan tries to stay within.
std::int64_t plan_budget(const Entries& entries, bool transpose);

/// Reads no index.
PlanLayout plan_layout(const Entries& entries, const sparse::Survey& survey, bool transpose);

}  // namespace warpfuse::sparse_family
