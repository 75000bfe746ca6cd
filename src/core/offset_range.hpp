#pragma once

#include <cstdint>

namespace warpfuse {

/// The lowest and highest offsets that an array reaches, along the axes given so far.
struct OffsetRange {
  std::int64_t lowest = 0;
  std::int64_t highest = 0;

  /// `size` is at least 1.
  constexpr void extend(std::int64_t size, std::int64_t stride) {
    (stride < 0 ? lowest : highest) += (size - 1) * stride;
  }
};

}  // namespace warpfuse
