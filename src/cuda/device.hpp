// The CUDA runtime, as far as plain C++ needs it. A CPU-only build has versions that throw.
#pragma once

#include <cstddef>

#include "warpfuse/context.hpp"

namespace warpfuse::cuda {

inline constexpr bool kBuilt = WARPFUSE_WITH_CUDA;

/// What kernel choice may depend on.
struct DeviceTraits {
  int multiprocessors;
  /// Clusters and dependent launches may be used.
  bool hopper;
  /// In blocks; 1 without `hopper`.
  int largest_cluster = 1;
  /// The most shared memory that a block may have.
  int shared_bytes = 48 << 10;
};

/// Of the current device, which must be `device`. Throws DeviceError if it cannot run the kernels.
DeviceTraits traits_of(Device device);

/// Makes a device current for a scope.
class DeviceGuard {
 public:
  explicit DeviceGuard(Device device);
  ~DeviceGuard();
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;

 private:
  [[maybe_unused]] int to_restore_ = -1;
};

void* allocate_on_stream(const Context& context, std::size_t bytes);
void release_on_stream(const Context& context, void* memory) noexcept;

/// Waits for the stream.
void read_back(const Context& context, void* host, const void* device, std::size_t bytes);

}  // namespace warpfuse::cuda
