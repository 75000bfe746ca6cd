// Stands in for device.cu in a build without the CUDA back end.
#include "cuda/device.hpp"
#include "warpfuse/runtime.hpp"

#if !WARPFUSE_WITH_CUDA

namespace warpfuse {
namespace {

constexpr const char* kReason = "this build has no CUDA back end (" WARPFUSE_NO_CUDA_CAUSE
                                "); rebuild warpfuse with nvcc 13 on the PATH";

}  // namespace

CudaStatus cuda_status() { return {.architectures = "", .off_reason = kReason, .cards = {}}; }

namespace cuda {

DeviceGuard::DeviceGuard(Device /*device*/) { throw DeviceError(kReason); }
DeviceGuard::~DeviceGuard() = default;

void* allocate_on_stream(const Context& /*context*/, std::size_t /*bytes*/) {
  throw DeviceError(kReason);
}

void release_on_stream(const Context& /*context*/, void* /*memory*/) noexcept {}

void read_back(const Context& /*context*/, void* /*host*/, const void* /*device*/,
               std::size_t /*bytes*/) {
  throw DeviceError(kReason);
}

}  // namespace cuda
}  // namespace warpfuse

#endif
