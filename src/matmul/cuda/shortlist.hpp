// The plans that get a closer look: the best few by their first estimates, and the best of each
// other kind.
#pragma once

#include <limits>
#include <vector>

#include "matmul/cuda/plan.hpp"

namespace warpfuse::matmul_family {

class Shortlist {
 public:
  void offer(const Plan& plan);
  /// Of the estimates so far.
  [[nodiscard]] double least() const { return least_; }
  /// The least estimate comes first.
  [[nodiscard]] std::vector<Plan> plans() &&;

 private:
  std::vector<Plan> offered_;
  double least_ = std::numeric_limits<double>::infinity();
};

}  // namespace warpfuse::matmul_family
