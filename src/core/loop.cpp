#include "core/loop.hpp"

#include <cstdlib>
#include <utility>

namespace warpfuse {
namespace {

bool continues(const Dim& inner, const Dim& outer) {
  for (int i = 0; i < kMaxOperands; ++i) {
    if (outer.strides[i] != inner.strides[i] * inner.size) return false;
  }
  return true;
}

}  // namespace

std::int64_t iteration_count(const Loop& loop) {
  std::int64_t count = 1;
  for (const Dim& dim : loop) count *= dim.size;
  return count;
}

std::int64_t broadcast_stride(const View& view, int rank, int axis) {
  const int own_axis = axis - (rank - view.rank());
  return own_axis < 0 || view.shape[own_axis] == 1 ? 0 : view.strides[own_axis];
}

Loop make_loop(const Shape& shape, std::initializer_list<const View*> views) {
  Loop loop;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    Dim dim{shape[axis], {}};
    int slot = 0;
    for (const View* view : views) {
      dim.strides[slot++] = view == nullptr ? 0 : broadcast_stride(*view, shape.size(), axis);
    }
    loop.push_back(dim);
  }
  return loop;
}

Loop folded(const Loop& loop) {
  Loop result;
  for (const Dim& dim : loop) {
    if (dim.size == 0) return {Dim{0, {}}};
    if (dim.size == 1) continue;
    if (!result.empty() && continues(result.back(), dim)) {
      result.back().size *= dim.size;
    } else {
      result.push_back(dim);
    }
  }
  if (result.empty()) result.push_back({1, {}});
  return result;
}

Loop folded_in_memory_order(Loop loop, int operands) {
  // An insertion sort is stable without the allocation that std::stable_sort makes.
  for (int i = 1; i < loop.size(); ++i) {
    for (int j = i; j > 0 && step_length(loop[j], operands) < step_length(loop[j - 1], operands);
         --j) {
      std::swap(loop[j], loop[j - 1]);
    }
  }
  return folded(loop);
}

std::int64_t step_length(const Dim& dim, int operands) {
  std::int64_t length = 0;
  for (int i = 0; i < operands; ++i) length += std::abs(dim.strides[i]);
  return length;
}

Loop outer_dims(const Loop& loop) { return {loop.begin() + 1, loop.end()}; }

void assign_dense_strides(Loop& loop, int operand, std::int64_t stride) {
  for (Dim& dim : loop) {
    dim.strides[operand] = stride;
    stride *= dim.size;
  }
}

}  // namespace warpfuse
