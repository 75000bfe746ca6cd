// Turns checked arguments into the problems that a back end sees.
#pragma once

#include <algorithm>

#include "sparse/arguments.hpp"
#include "sparse/problems.hpp"

namespace warpfuse::sparse_family {

/// Axes are counted from the end, from 1.
inline std::int64_t stride_from_end(const View& view, int axis) {
  return view.strides[view.rank() - axis];
}

/// An aligned stand-in for null, which would mark an array as absent. Nothing is read through it.
void* present(void* data);

/// Along the last axis, if there is one.
Indices indices_of(const View& view);
Entries entries_of(const Pattern& pattern);
Values values_of(const View& view);
/// The last two axes. A vector counts as one column.
Dense dense_of(const View& view);

/// What `dispatch` takes from a Workspace on any device.
template <class Problem>
std::size_t scratch_bound(const Problem& problem) {
  if (problem.empty()) return 0;
  return std::max(cpu::scratch_needed(problem), cuda::scratch_needed(problem));
}

}  // namespace warpfuse::sparse_family
