#pragma once

#include <cuda_runtime.h>

#include "core/message.hpp"
#include "warpfuse/context.hpp"
#include "warpfuse/error.hpp"

namespace warpfuse::cuda {

inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that a recoverable failure does not resurface in a later call
  throw DeviceError(message("CUDA could not ", action, ": ", cudaGetErrorString(status)));
}

inline cudaStream_t stream_of(const Context& context) {
  return static_cast<cudaStream_t>(context.stream);
}

}  // namespace warpfuse::cuda
