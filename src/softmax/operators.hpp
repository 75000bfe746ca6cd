#pragma once

#include <span>

#include "core/operator.hpp"

namespace warpfuse::softmax_family {

std::span<const Operator> operators();

}  // namespace warpfuse::softmax_family
