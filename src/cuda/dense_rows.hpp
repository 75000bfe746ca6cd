// Short rows that lie end to end. A team for each would spend most of its time finding the row, and
// write parts of sectors. So a block takes many as one run: see staged_rows.cuh.
#pragma once

#include <cstdint>

#include "cuda/device.hpp"
#include "cuda/leads.hpp"
#include "cuda/tiling.hpp"

namespace warpfuse::cuda {

/// A thread moves 64 bytes an operand, which for 16-bit packs widen to 128.
constexpr Batch staged_batch(int width, DType compute) {
  return {width, (width == 8 ? 128 : 64) / itemsize(compute) / width};
}

struct DenseRows {
  std::int64_t elements;
  int length;
  /// The elements of each block: whole rows, and whole packs.
  int per_block;

  DenseRows(std::int64_t rows, std::int64_t length, Batch batch)
      : elements(rows * length),
        length(static_cast<int>(length)),
        per_block(static_cast<int>(kBlock * batch.size() / (length * batch.width) * length *
                                   batch.width)) {}

  [[nodiscard]] std::int64_t blocks() const { return ceil_div(elements, per_block); }
};

/// Whether the first `operands` operands have such rows, and enough for each multiprocessor.
inline bool has_dense_rows(const Dim& axis, const Loop& rows, int operands, DeviceTraits device) {
  constexpr int kLeastElements = 4096;
  for (int slot = 0; slot < operands; ++slot) {
    if (axis.strides[slot] != 1 || rows[0].strides[slot] != axis.size) return false;
  }
  return rows.size() == 1 && rows[0].size * axis.size >= device.multiprocessors * kLeastElements;
}

/// Whether the operand is `dtype`, and starts a pack of `width`.
inline bool starts_a_pack(const Operand& operand, DType dtype, int width) {
  return operand.dtype == dtype && !operand.negated && lead_of(operand, width) == 0;
}

}  // namespace warpfuse::cuda
