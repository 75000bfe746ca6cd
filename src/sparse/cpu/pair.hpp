#pragma once

#include "sparse/cpu/operands.hpp"

namespace warpfuse::cpu::sparse {

/// One matrix of a batch, in sparse and in dense form.
struct Pair {
  Pair(const DensePair& problem, const Offsets& offsets)
      : entries(problem.entries.advanced(offsets[kRows], offsets[kColumns])),
        values(moved(as_column(problem.values), offsets[kValues])),
        dense(moved(problem.dense, offsets[kOut])),
        kept(problem.count.given()
                 ? clamped(problem.count.advanced(offsets[kIn])[0], 0, entries.count)
                 : entries.count) {}

  [[nodiscard]] std::int64_t offset(std::int64_t row, std::int64_t column) const {
    return row * dense.row_stride + column * dense.column_stride;
  }

  Entries entries;
  Dense values;
  Dense dense;
  std::int64_t kept;  ///< later entries are padding
};

}  // namespace warpfuse::cpu::sparse
