#pragma once

#include <span>

#include "core/operator.hpp"

namespace warpfuse::sparse_family {

std::span<const Operator> operators();

}  // namespace warpfuse::sparse_family
