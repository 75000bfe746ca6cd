// What a kernel knows of one operand's rows.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/loop.hpp"
#include "core/offset_range.hpp"
#include "core/operand.hpp"
#include "cuda/leads.hpp"
#include "cuda/tiling.hpp"
#include "softmax/problems.hpp"

namespace warpfuse::cuda {

/// All the dimensions of a problem but its axis.
using RowDims = InlineVector<Dim, 2 * kMaxLoopRank>;

inline RowDims row_dims(const Loop& some, const Loop& others = {}) {
  RowDims dims(some.begin(), some.end());
  for (const Dim& dim : others) dims.push_back(dim);
  return dims;
}

/// Whether, in every row, `operand`'s packs are aligned where those of slot 0, `frame`, are.
inline bool aligned_like(const Operand& frame, const Operand& operand, int slot,
                         const RowDims& dims) {
  const int width = std::min(pack_width(frame.dtype), pack_width(operand.dtype));
  return lead_of(frame, width) == lead_of(operand, width) &&
         std::all_of(dims.begin(), dims.end(), [&](const Dim& dim) {
           return (dim.strides[slot] - dim.strides[0]) % width == 0;
         });
}

struct RowOperand : Operand {
  std::int64_t stride;  ///< along a row
  /// The offsets of the packs whose wide loads stay between the lowest element and the highest.
  std::int64_t first_wide;
  std::int64_t last_wide;
  bool aligned;  ///< like the frame
};

struct MaskOperand : RowOperand {
  int bytes;
  std::uint64_t significant;

  explicit MaskOperand(const RowOperand& mask)
      : RowOperand(mask), bytes(itemsize(mask.dtype)), significant(significant_bits(mask.dtype)) {}
};

inline RowOperand row_operand(const Operand& frame, const Operand& operand, int slot,
                              const Dim& axis, const RowDims& dims) {
  if (operand.data == nullptr) return {};
  OffsetRange range;
  range.extend(axis.size, axis.strides[slot]);
  for (const Dim& dim : dims) range.extend(dim.size, dim.strides[slot]);
  const auto [lowest, highest] = range;
  const bool aligned = aligned_like(frame, operand, slot, dims);
  const int width = pack_width(frame.dtype);
  const int overhang = aligned ? 0 : width;
  return {operand, axis.strides[slot], lowest + overhang, highest + 1 - width - overhang, aligned};
}

}  // namespace warpfuse::cuda
