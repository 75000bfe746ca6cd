// The plans that get a closer look: the best few by their first estimates, and the best of each
// other kind.
#pragma once

#include <vector>

#include "matmul/cuda/plan.hpp"

namespace warpfuse::matmul_family {

/// Of one plan or more. The least estimate comes first.
std::vector<Plan> shortlist(std::vector<Plan> plans);

}  // namespace warpfuse::matmul_family
