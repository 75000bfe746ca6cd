#pragma once

#include <cstdint>

#include "cuda/launch.cuh"

namespace warpfuse::cuda {

/// Zeroes scratch, of a multiple of 16 bytes. A kernel, because a memset cannot overlap its
/// neighbours' launches.
void clear(const Launcher& launch, void* scratch, std::int64_t bytes);

}  // namespace warpfuse::cuda
