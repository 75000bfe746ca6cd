#pragma once

#include <cstddef>
#include <vector>

#include "core/offset_range.hpp"
#include "cuda/device.hpp"

namespace warpfuse {

/// Points `data` at a host copy of all that a GPU array spans, which lives as long as the result.
template <class Void>
[[nodiscard]] std::vector<std::byte> move_span_to_host(const Context& context, Void*& data,
                                                       OffsetRange span, int width) {
  std::vector<std::byte> copy((span.highest - span.lowest + 1) * width);
  const std::int64_t lead = span.lowest * width;
  cuda::read_back(context, copy.data(), static_cast<const std::byte*>(data) + lead, copy.size());
  data = copy.data() - lead;
  return copy;
}

}  // namespace warpfuse
