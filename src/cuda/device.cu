#include <algorithm>
#include <array>
#include <cstdlib>
#include <mutex>
#include <string>
#include <string_view>

#include "cuda/device.hpp"
#include "cuda/driver.cuh"
#include "cuda/status.cuh"
#include "cuda/tiling.hpp"
#include "warpfuse/runtime.hpp"

namespace warpfuse {
namespace cuda {
namespace {

constexpr int kMaxDevices = 64;

/// The architectures compiled in, as 800 or 900.
constexpr std::array kArchitectures{__CUDA_ARCH_LIST__};
constexpr int kHopper = 900;

bool portable_kernels_forced() {
  static const bool forced = [] {
    const char* setting = std::getenv("WARPFUSE_KERNELS");
    const std::string_view choice = setting == nullptr ? "" : setting;
    if (choice != "" && choice != "auto" && choice != "portable") {
      throw ValueError(message("WARPFUSE_KERNELS is '", choice, "'; expected auto or portable"));
    }
    return choice == "portable";
  }();
  return forced;
}

int attribute(cudaDeviceAttr which, int device) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, device), "query the device");
  return value;
}

int architecture_of(int device) {
  return 100 * attribute(cudaDevAttrComputeCapabilityMajor, device) +
         10 * attribute(cudaDevAttrComputeCapabilityMinor, device);
}

/// Hopper's code runs on Hopper alone; code for any other architecture runs on later cards too.
bool can_run(int device) {
  const int card = architecture_of(device);
  for (const int built : kArchitectures) {
    if (built == kHopper ? card == kHopper : card >= built) return true;
  }
  return false;
}

std::string why_cannot_run(int device) {
  const int card = architecture_of(device);
  return message("cuda:", device, " has compute capability ", card / 100, '.', card % 100 / 10,
                 ", but this build of warpfuse is for ", WARPFUSE_CUDA_ARCHITECTURES,
                 " (the least it supports is 8.0)");
}

bool uses_hopper_kernels(int device) {
  for (const int built : kArchitectures) {
    if (built == kHopper && architecture_of(device) == kHopper) return !portable_kernels_forced();
  }
  return false;
}

__global__ void probe() {}

/// Asks for blocks that fill a multiprocessor each, so that the answer holds for every kernel.
int largest_cluster(int device) {
  const char* action = "query the device's clusters";
  const int shared = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
  check(cudaFuncSetAttribute(probe, cudaFuncAttributeMaxDynamicSharedMemorySize, shared), action);
  check(cudaFuncSetAttribute(probe, cudaFuncAttributeNonPortableClusterSizeAllowed, 1), action);
  cudaLaunchConfig_t config{};
  config.gridDim = kMaxCluster;
  config.blockDim = kBlock;
  config.dynamicSmemBytes = shared;
  int blocks = 0;
  check(cudaOccupancyMaxPotentialClusterSize(&blocks, probe, &config), action);
  return std::clamp(blocks, 1, kMaxCluster);
}

std::string why_no_device(cudaError_t status) {
  if (status == cudaErrorInitializationError) {
    return "it did not start. It cannot in a child of fork whose parent has used it; start such "
           "processes with spawn";
  }
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) return "no NVIDIA driver was found";
  if (status == cudaErrorInsufficientDriver) {
    return message("the NVIDIA driver supports CUDA ", driver / 1000, '.', driver % 1000 / 10,
                   ", but warpfuse needs CUDA ", CUDART_VERSION / 1000);
  }
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
      visible != nullptr && status == cudaErrorNoDevice) {
    return message("no GPU is visible with CUDA_VISIBLE_DEVICES='", visible, "'");
  }
  return cudaGetErrorString(status);
}

/// A new thread has none until the runtime needs one. cuBLASLt and tensor maps go past the runtime.
bool has_context() {
  static const auto get_current = driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  CUcontext context = nullptr;
  return get_current(&context) == CUDA_SUCCESS && context != nullptr;
}

}  // namespace

DeviceTraits traits_of(Device device) {
  static std::array<std::once_flag, kMaxDevices> known;
  static std::array<DeviceTraits, kMaxDevices> traits;
  if (device.index >= kMaxDevices) {
    throw DeviceError(message(device, " is past the limit of ", kMaxDevices, " devices"));
  }
  std::call_once(known[device.index], [index = device.index] {
    if (!can_run(index)) throw DeviceError(why_cannot_run(index));
    const bool hopper = uses_hopper_kernels(index);
    traits[index] = {attribute(cudaDevAttrMultiProcessorCount, index), hopper,
                     hopper ? largest_cluster(index) : 1,
                     attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, index)};
  });
  return traits[device.index];
}

DeviceGuard::DeviceGuard(Device device) {
  const auto refuse = [](cudaError_t status) {
    throw DeviceError(message("CUDA is off: ", why_no_device(status)));
  };
  int current = 0;
  if (const cudaError_t status = cudaGetDevice(&current); status != cudaSuccess) refuse(status);
  if (current == device.index && has_context()) return;
  const cudaError_t status = cudaSetDevice(device.index);
  if (status == cudaErrorInitializationError) refuse(status);
  check(status, "select the device");
  if (current != device.index) to_restore_ = current;
}

DeviceGuard::~DeviceGuard() {
  if (to_restore_ >= 0) cudaSetDevice(to_restore_);
}

void* allocate_on_stream(const Context& context, std::size_t bytes) {
  const DeviceGuard guard(context.device);
  void* memory = nullptr;
  check(cudaMallocAsync(&memory, bytes, stream_of(context)), "allocate scratch");
  return memory;
}

void release_on_stream(const Context& context, void* memory) noexcept {
  const DeviceGuard guard(context.device);  // cannot throw: the allocation made the same one
  cudaFreeAsync(memory, stream_of(context));
}

void read_back(const Context& context, void* host, const void* device, std::size_t bytes) {
  const DeviceGuard guard(context.device);
  cudaStreamCaptureStatus capture{};
  check(cudaStreamIsCapturing(stream_of(context), &capture), "query the stream");
  if (capture != cudaStreamCaptureStatusNone) {
    throw DeviceError(
        "checking indices waits for the GPU, which a graph capture forbids; unset WARPFUSE_CHECK, "
        "and survey sparse patterns beforehand");
  }
  check(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, stream_of(context)),
        "copy to the host");
  check(cudaStreamSynchronize(stream_of(context)), "finish the stream's work");
}

}  // namespace cuda

CudaStatus cuda_status() {
  CudaStatus status{.architectures = WARPFUSE_CUDA_ARCHITECTURES, .off_reason = "", .cards = {}};
  int count = 0;
  if (const cudaError_t result = cudaGetDeviceCount(&count); result != cudaSuccess) {
    status.off_reason = cuda::why_no_device(result);
    return status;
  }
  bool any_runs = false;
  for (int device = 0; device < count; ++device) {
    cudaDeviceProp card{};
    cuda::check(cudaGetDeviceProperties(&card, device), "query the device");
    status.cards.push_back({card.name, card.major, card.minor,
                            static_cast<std::int64_t>(card.totalGlobalMem),
                            card.multiProcessorCount, cuda::uses_hopper_kernels(device)});
    any_runs = any_runs || cuda::can_run(device);
  }
  if (!any_runs) status.off_reason = cuda::why_cannot_run(0);
  return status;
}

}  // namespace warpfuse
