#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "cuda/status.cuh"
#include "matmul/cuda/cublaslt.cuh"

namespace warpfuse::matmul_family {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFile = "libcublasLt.so.13";
constexpr const char* kSetting = "WARPFUSE_CUBLASLT";

const char* setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : nullptr;
}

std::vector<fs::path> places_to_try() {
  if (const char* given = setting(kSetting)) return {given};
  std::vector<fs::path> places;
  // NVIDIA's wheel, beside our Python package.
  if (Dl_info info; dladdr(reinterpret_cast<void*>(&places_to_try), &info) != 0) {
    places.push_back(fs::path(info.dli_fname).parent_path() / "../nvidia/cu13/lib" / kFile);
  }
  places.emplace_back(kFile);
  for (const char* home : {setting("CUDA_HOME"), "/usr/local/cuda"}) {
    if (home != nullptr) places.push_back(fs::path(home) / "lib64" / kFile);
  }
  return places;
}

void* open_library() {
  // A framework's copy comes first: a second one would cost hundreds of megabytes.
  if (setting(kSetting) == nullptr) {
    if (void* loaded = dlopen(kFile, RTLD_LAZY | RTLD_NOLOAD)) return loaded;
  }
  std::string failures;
  for (const fs::path& place : places_to_try()) {
    if (void* library = dlopen(place.c_str(), RTLD_LAZY | RTLD_LOCAL)) return library;
    failures += message("\n  ", dlerror());
  }
  throw DeviceError(
      message("this product needs cuBLASLt, which could not be loaded. Install it with `pip "
              "install 'nvidia-cublas>=13,<14'` or with the CUDA 13 toolkit, or set ",
              kSetting, " to the path of ", kFile, ":", failures));
}

}  // namespace

CublasLt::CublasLt() : library_(open_library()) {}

const CublasLt& CublasLt::get() {
  static const CublasLt loaded;
  return loaded;
}

void* CublasLt::find(const char* name) const {
  if (void* function = dlsym(library_, name)) return function;
  throw DeviceError(message("the library loaded as cuBLASLt has no ", name, "; check ", kSetting,
                            ", or reinstall nvidia-cublas"));
}

void CublasLt::check(cublasStatus_t status, const char* action) const {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw DeviceError(message("cuBLASLt could not ", action, ": ", GetStatusString(status)));
}

cublasLtHandle_t CublasLt::handle(Device device) const {
  static std::mutex mutex;
  static std::map<int, cublasLtHandle_t> handles;
  const std::lock_guard lock(mutex);
  cublasLtHandle_t& handle = handles[device.index];
  if (handle != nullptr) return handle;

  // Making one allocates, which would otherwise end a graph capture that is under way.
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cuda::check(cudaThreadExchangeStreamCaptureMode(&mode), "relax the capture mode");
  const cublasStatus_t status = Create(&handle);
  cuda::check(cudaThreadExchangeStreamCaptureMode(&mode), "restore the capture mode");
  check(status, "start");
  return handle;
}

}  // namespace warpfuse::matmul_family
