// Broadcasts the batch axes of arrays that have different numbers of axes of their own.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>

#include "sparse/arguments.hpp"

namespace warpfuse::sparse_family {

/// An array whose last `own_axes` axes, or all if it has fewer, are not batch axes.
struct Batched : Named {
  int own_axes = 0;

  [[nodiscard]] int batch_rank() const {
    return view == nullptr ? 0 : std::max(view->rank() - own_axes, 0);
  }
  /// Along the batch axis that has `following` more after it.
  [[nodiscard]] std::int64_t size(int following) const {
    return following < batch_rank() ? size_from_end(*view, own_axes + following + 1) : 1;
  }
  [[nodiscard]] std::int64_t stride(int following) const {
    return size(following) == 1 ? 0 : stride_from_end(*view, own_axes + following + 1);
  }
};

inline Batched batched_rows(const Pattern& pattern) { return {rows_of(pattern), 1}; }
inline Batched batched_columns(const Pattern& pattern) { return {columns_of(pattern), 1}; }

Shape broadcast_batch(const Checks& checks, std::initializer_list<Batched> arrays);

/// Not folded. `arrays` are in the order of Slot.
Loop batch_loop(const Shape& batch, std::initializer_list<Batched> arrays);

/// The shape of a result, checked to be within the limits.
Shape with_axes(const Checks& checks, const Shape& batch, std::initializer_list<std::int64_t> own);

/// Refuses a call whose products are too many to count, so that no back end's sizes overflow.
void check_work(const Checks& checks, const Shape& batch, std::int64_t entries, std::int64_t width);

}  // namespace warpfuse::sparse_family
