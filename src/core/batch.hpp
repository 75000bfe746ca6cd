// Broadcasts the batch axes of arrays that have different numbers of axes of their own.
#pragma once

#include <algorithm>

#include "core/checks.hpp"

namespace warpfuse {

/// Axes are counted from the end, from 1. One that the view lacks has size 1.
inline std::int64_t size_from_end(const View& view, int axis) {
  return axis > view.rank() ? 1 : view.shape[view.rank() - axis];
}

/// An array whose last `own_axes` axes, or all if it has fewer, are not batch axes.
struct Batched : Named {
  int own_axes = 0;

  [[nodiscard]] int batch_rank() const {
    return view == nullptr ? 0 : std::max(view->rank() - own_axes, 0);
  }
  /// Along the batch axis that has `following` more after it.
  [[nodiscard]] std::int64_t size(int following) const {
    return view == nullptr ? 1 : size_from_end(*view, own_axes + following + 1);
  }
  [[nodiscard]] std::int64_t stride(int following) const {
    return size(following) == 1 ? 0 : view->strides[batch_rank() - 1 - following];
  }
};

/// `refuse(array, earlier)` throws, for two arrays that do not broadcast.
template <class Refuse>
Shape broadcast_batch(std::initializer_list<Batched> arrays, const Refuse& refuse) {
  int rank = 0;
  for (const Batched& array : arrays) rank = std::max(rank, array.batch_rank());
  Shape batch;
  for (int following = rank - 1; following >= 0; --following) {
    const Batched* sized_by = nullptr;
    for (const Batched& array : arrays) {
      if (array.size(following) == 1) continue;
      if (sized_by == nullptr) sized_by = &array;
      if (array.size(following) != sized_by->size(following)) refuse(array, *sized_by);
    }
    batch.push_back(sized_by == nullptr ? 1 : sized_by->size(following));
  }
  return batch;
}

/// The same, with the usual error.
inline Shape broadcast_batch(const Checks& checks, std::initializer_list<Batched> arrays) {
  return broadcast_batch(arrays, [&](const Named& array, const Named& earlier) {
    checks.fail(array.name, " has shape ", array.view->shape,
                ", whose batch dimensions do not broadcast with those of ", earlier.name,
                "'s shape ", earlier.view->shape);
  });
}

}  // namespace warpfuse
