// The part of a plan that says how a team of threads holds a row.
#pragma once

#include <cstdint>

#include "softmax/cuda/plan.hpp"

namespace warpfuse::cuda {

/// The rows to share out.
struct Rows {
  DType stored;
  Direction direction;
  bool with_mask;
  /// Or with its gradient.
  bool with_bias;
  std::int64_t length;
  std::int64_t count;
};

/// For rows that each touch at most `packs` packs. If `shifted`, some full-size input is aligned
/// otherwise than the frame.
RowPlan hold_packs(const Rows& rows, std::int64_t packs, bool shifted, DeviceTraits device);

/// The same with at most `most` packs for each thread, which must be few.
RowPlan hold_few_packs(const Rows& rows, std::int64_t packs, int most, DeviceTraits device);

/// Single elements, with a team's threads side by side along a row.
RowPlan hold_elements(const Rows& rows, DeviceTraits device);

/// Single elements, with neighbouring threads on neighbouring rows, of which `side_by_side` lie
/// together in memory.
RowPlan hold_columns(const Rows& rows, std::int64_t side_by_side);

}  // namespace warpfuse::cuda
