// The driver's functions, found through the runtime so that the library loads where there is none.
#pragma once

#include <cuda.h>

#include "cuda/status.cuh"

namespace warpfuse::cuda {

template <class Function>
Function* driver_function(const char* name) {
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault),
        "look into the driver");
  if (function == nullptr) throw DeviceError(message("the NVIDIA driver has no ", name));
  return reinterpret_cast<Function*>(function);
}

}  // namespace warpfuse::cuda
