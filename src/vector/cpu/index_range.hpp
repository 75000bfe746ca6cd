#pragma once

#include <cstdint>

#include "warpfuse/view.hpp"

namespace warpfuse::cpu {

/// Whether every index lies in [-extent, extent).
bool all_in_range(const View& indices, std::int64_t extent);

}  // namespace warpfuse::cpu
