#pragma once

#include <span>

#include "core/operator.hpp"
#include "warpfuse/matmul.hpp"

namespace warpfuse::matmul_family {

std::span<const Operator> operators();

/// Of a call of the operator "matmul", whose result is listed only if the caller gave it.
MatmulPlan plan_of(const Call& call);

}  // namespace warpfuse::matmul_family
