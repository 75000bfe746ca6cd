// The part of a plan that says which rows each team works through.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>

#include "softmax/cuda/plan.hpp"

namespace warpfuse::cuda {

/// Walks of a few rows each, over which a thread's setting up is spread. They follow a dimension
/// along which the operands in `held_slots` stay the same, the first above all.
Walks short_walks(const Loop& rows, const RowPlan& plan, std::initializer_list<int> held_slots,
                  DeviceTraits device);

using RowPlans = InlineVector<RowPlan, few_packs(Direction::backward)>;

/// Walks along `summed`, with the one of `choices` that should be fastest. None if teams cannot be
/// given rows that are aligned alike, within the scratch allowed.
std::optional<SoftmaxPlan> summing_walks(const softmax_family::Backward& problem,
                                         const RowPlans& choices, DeviceTraits device);

/// Where the teams' sums lie in scratch. Each row is aligned like the rows that it sums.
struct PartialSumsLayout {
  Loop kept;  ///< the problem's, with new strides for the bias's gradient
  std::int64_t first;
  std::int64_t split_stride;
  int element_bytes;

  [[nodiscard]] std::int64_t bytes(std::int64_t splits) const {
    return round_up((first + splits * split_stride) * element_bytes, kScratchAlignment);
  }
};

PartialSumsLayout partial_sums_layout(const softmax_family::Backward& problem, int width);

}  // namespace warpfuse::cuda
