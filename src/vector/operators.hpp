#pragma once

#include <span>

#include "core/operator.hpp"

namespace warpfuse::vector {

std::span<const Operator> operators();

}  // namespace warpfuse::vector
