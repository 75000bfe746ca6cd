// Runs a product in cuBLASLt.
#pragma once

#include "matmul/cuda/kernels.hpp"
#include "matmul/cuda/library_call.hpp"

namespace warpfuse::matmul_family {

/// Whether cuBLASLt has a kernel for the call. Throws DeviceError if cuBLASLt is missing.
bool library_takes(Device device, const LibraryCall& call);

/// The library must take the job's call.
void launch_library(const Job& job);

}  // namespace warpfuse::matmul_family
