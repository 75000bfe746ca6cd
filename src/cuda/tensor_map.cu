#include "cuda/status.cuh"
#include "cuda/tensor_map.cuh"

namespace warpfuse::cuda {
namespace {

/// Through the runtime, so that the library loads where there is no driver.
decltype(&cuTensorMapEncodeTiled) find_encoder() {
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000,
                                         cudaEnableDefault),
        "find the driver's tensor maps");
  if (function == nullptr) throw DeviceError("the NVIDIA driver has no tensor maps");
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

}  // namespace

CUtensorMap tensor_map(const MappedArray& array, unsigned lines) {
  static const auto encode = find_encoder();
  const cuuint32_t box[kMapRank]{64, lines, 1, 1, 1};
  const cuuint32_t steps[kMapRank]{1, 1, 1, 1, 1};
  CUtensorMap map;
  const auto attempt = [&] {
    return encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, kMapRank, const_cast<void*>(array.data),
                  array.sizes.data(), array.strides.data(), box, steps,
                  CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                  CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  CUresult result = attempt();
  if (result == CUDA_ERROR_INVALID_CONTEXT) {
    // A new thread has no context until the runtime needs one.
    int device = 0;
    check(cudaGetDevice(&device), "query the device");
    check(cudaSetDevice(device), "select the device");
    result = attempt();
  }
  if (result != CUDA_SUCCESS) {
    throw DeviceError(message("CUDA could not make a tensor map: error ", int{result}));
  }
  return map;
}

}  // namespace warpfuse::cuda
