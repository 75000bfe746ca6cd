// The index space of a kernel: a nest of dimensions, each with a stride for every operand.
#pragma once

#include <array>
#include <cstdint>

#include "warpfuse/view.hpp"

namespace warpfuse {

inline constexpr int kMaxOperands = 5;
/// An operator may split one of a view's axes in two, and a back end another.
inline constexpr int kMaxLoopRank = kMaxRank + 2;

using Offsets = std::array<std::int64_t, kMaxOperands>;

struct Dim {
  std::int64_t size;
  Offsets strides;
};

/// Innermost dimension first.
using Loop = InlineVector<Dim, kMaxLoopRank>;

std::int64_t iteration_count(const Loop& loop);

/// The stride of `view`, broadcast to `rank` dimensions, along `axis` of those.
std::int64_t broadcast_stride(const View& view, int rank, int axis);

/// The row-major loop over `shape`, with each view broadcast to it. A null view has stride 0.
Loop make_loop(const Shape& shape, std::initializer_list<const View*> views);

/// Drops dimensions of size 1 and joins those that all operands step through evenly, keeping the
/// order of iteration. At least one dimension remains.
Loop folded(const Loop& loop);

/// Folds, after moving inwards the dimensions that the first `operands` operands step least along.
Loop folded_in_memory_order(Loop loop, int operands);

/// How far the first `operands` operands move together in one step along `dim`.
std::int64_t step_length(const Dim& dim, int operands);

/// Whether neighbouring rows lie closer in memory than a row's own elements, going by the first
/// `operands` operands.
inline bool runs_along_columns(const Dim& axis, const Dim& next_row, int operands) {
  return next_row.size > 1 &&
         (axis.size == 1 || step_length(next_row, operands) < step_length(axis, operands));
}

/// All dimensions but the innermost.
Loop outer_dims(const Loop& loop);

/// Gives one operand the strides of a dense array in the loop's order, starting from `stride`.
void assign_dense_strides(Loop& loop, int operand, std::int64_t stride = 1);

}  // namespace warpfuse
