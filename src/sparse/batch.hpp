// The batch axes of a Sparse call: their shape, their loop, and the limits on both.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>

#include "core/batch.hpp"
#include "core/loop.hpp"
#include "sparse/arguments.hpp"

namespace warpfuse::sparse_family {

inline Batched batched_rows(const Pattern& pattern) { return {rows_of(pattern), 1}; }
inline Batched batched_columns(const Pattern& pattern) { return {columns_of(pattern), 1}; }

/// The broadcast of the arrays' batch axes.
Shape batch_shape(const Checks& checks, std::initializer_list<Batched> arrays);

/// Not folded. `arrays` are in the order of Slot.
Loop batch_loop(const Shape& batch, std::initializer_list<Batched> arrays);

/// The shape of a result, checked to be within the limits.
Shape with_axes(const Checks& checks, const Shape& batch, std::initializer_list<std::int64_t> own);

/// Refuses a call whose products are too many to count, so that no back end's sizes overflow.
void check_work(const Checks& checks, const Shape& batch, std::int64_t entries, std::int64_t width);

}  // namespace warpfuse::sparse_family
