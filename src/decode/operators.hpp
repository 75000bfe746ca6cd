#pragma once

#include <span>

#include "core/operator.hpp"

namespace warpfuse::decode {

std::span<const Operator> operators();

}  // namespace warpfuse::decode
