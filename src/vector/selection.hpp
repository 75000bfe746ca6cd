// threshold_and_cluster's rule for one window, for both back ends.
#pragma once

#include <cstdint>

#include "core/element_access.hpp"
#include "vector/problems.hpp"

namespace warpfuse::vector {

WARPFUSE_SHARED bool is_kept(const Selection& s, std::int64_t series, std::int64_t window) {
  const double* peak = s.magnitudes + series * s.windows + window;
  const double left = window == 0 ? -1 : peak[-1];
  const double right = window + 1 == s.windows ? -1 : peak[1];
  return *peak > s.threshold && *peak > left && *peak >= right;
}

WARPFUSE_SHARED std::int64_t kept_before_segment(const Selection& s, std::int64_t series,
                                                 std::int64_t segment) {
  return segment == 0 ? 0 : s.kept_so_far[series * s.segments + segment - 1];
}

/// Every window fills one slot: kept ones from the front and the others from the back. So no one
/// needs the final count, and nothing has to be cleared first.
WARPFUSE_SHARED void write_slot(const Selection& s, std::int64_t series, const Offsets& offsets,
                                std::int64_t window, bool kept, std::int64_t kept_before) {
  const std::int64_t slot = kept ? kept_before : s.windows - 1 - (window - kept_before);
  const std::int64_t index = kept ? window * s.window + s.peaks[series * s.windows + window] : -1;
  store_element(s.indices, offsets[Selection::kIndices] + slot * s.strides[Selection::kIndices],
                index);
  visit_bits(s.element_bytes, [&]<class Bits>(Tag<Bits>) {
    const std::int64_t from = offsets[Selection::kX] + index * s.strides[Selection::kX];
    const std::int64_t to = offsets[Selection::kValues] + slot * s.strides[Selection::kValues];
    store(s.values.as<Bits>() + to, kept ? s.flip(load(s.x.as<Bits>() + from)) : Bits{});
  });
}

/// `kept` counts from the segment's start when counting, and from the series' start when writing.
WARPFUSE_SHARED void finish_segment(const Selection& s, std::int64_t series, const Offsets& offsets,
                                    std::int64_t segment, std::int64_t kept) {
  if (s.step == Selection::Step::count) {
    s.kept_so_far[series * s.segments + segment] = kept;
  } else if (segment + 1 == s.segments) {
    store_element(s.count, offsets[Selection::kCount], kept);
  }
}

}  // namespace warpfuse::vector
