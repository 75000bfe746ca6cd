#pragma once

#include <cstddef>
#include <vector>

#include "core/offset_range.hpp"
#include "cuda/device.hpp"

namespace warpfuse {

/// Points `data` at a host copy of all that a GPU array spans, which lives as long as the result.
/// `strides` count elements of `width` bytes.
[[nodiscard]] inline std::vector<std::byte> move_to_host(const Context& context, void*& data,
                                                         const Shape& shape,
                                                         const std::int64_t* strides, int width) {
  if (data == nullptr || element_count(shape) == 0) return {};
  OffsetRange span;
  for (int axis = 0; axis < shape.size(); ++axis) span.extend(shape[axis], strides[axis]);
  std::vector<std::byte> copy((span.highest - span.lowest + 1) * width);
  const std::int64_t lead = span.lowest * width;
  cuda::read_back(context, copy.data(), static_cast<const std::byte*>(data) + lead, copy.size());
  data = copy.data() - lead;
  return copy;
}

}  // namespace warpfuse
