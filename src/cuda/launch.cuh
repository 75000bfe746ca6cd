// Launching, and the library's one way to finish work across blocks: a cluster where it fits,
// otherwise a second kernel. Neither needs a counter that streams or graph replays could share.
//
// On Hopper every kernel is a programmatic dependent launch: it is set up while its predecessor
// still runs, which hides most of the gap between the two.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <limits>
#include <utility>

#include "cuda/device.hpp"
#include "cuda/status.cuh"
#include "cuda/tiling.hpp"

namespace warpfuse::cuda {

/// Lets the next kernel take its place on the chip, once a thread of each block has said so or
/// left.
__device__ __forceinline__ void admit_successor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// For a kernel that chooses when to admit_successor.
__device__ __forceinline__ void only_await_predecessor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Every kernel calls this, or the above, before it touches global memory.
__device__ __forceinline__ void await_predecessor() {
  only_await_predecessor();
  admit_successor();
}

/// Whether this block may be resident while the predecessor still runs, so that a prefetch before
/// await_predecessor is worth its instructions.
__device__ __forceinline__ bool starts_early() {
#if __CUDA_ARCH__ >= 900
  return blockIdx.x < 512;
#else
  return false;
#endif
}

#if __CUDA_ARCH__ >= 900
__device__ __forceinline__ void sync_cluster() {
  __cluster_barrier_arrive();
  __cluster_barrier_wait();
}
#endif

struct Grid {
  std::int64_t blocks;
  int cluster = 1;       ///< more needs DeviceTraits::hopper
  int shared_bytes = 0;  ///< dynamic; past 48 KiB in all, the kernel may have no static
  int threads = kBlock;
  /// How much of a multiprocessor's memory to keep from its L1 cache. If 0, the driver chooses.
  int shared_percent = 0;
};

/// For each of its threads. The last answer is kept, since asking is slow.
template <class Params>
int registers_of(void (*kernel)(Params)) {
  thread_local std::pair<void (*)(Params), int> last{};
  if (last.first != kernel) {
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, kernel), "read a kernel's attributes");
    last = {kernel, attributes.numRegs};
  }
  return last.second;
}

class Launcher {
 public:
  explicit Launcher(const Context& context)
      : stream_(stream_of(context)), traits_(traits_of(context.device)) {}

  [[nodiscard]] DeviceTraits traits() const { return traits_; }

  template <class Params>
  void operator()(void (*kernel)(Params), Grid grid, const Params& params) const {
    if (grid.blocks > std::numeric_limits<std::int32_t>::max()) {
      throw ValueError(
          message("the call needs ", grid.blocks, " thread blocks; the limit is 2^31 - 1"));
    }
    if (grid.cluster > kPortableCluster) {
      check(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1),
            "allow a large cluster");
    }
    if (grid.shared_bytes > 48 << 10) {
      // Always the same limit, since another thread may be launching this kernel with more.
      check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 traits_.shared_bytes),
            "allow more shared memory");
    }
    cudaLaunchAttribute attributes[3];
    unsigned count = 0;
    if (traits_.hopper) {
      attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
      attributes[count++].val.programmaticStreamSerializationAllowed = 1;
    }
    if (grid.cluster > 1) {
      attributes[count].id = cudaLaunchAttributeClusterDimension;
      attributes[count++].val.clusterDim = {static_cast<unsigned>(grid.cluster), 1, 1};
    }
    if (grid.shared_percent > 0) {
      attributes[count].id = cudaLaunchAttributePreferredSharedMemoryCarveout;
      attributes[count++].val.sharedMemCarveout = grid.shared_percent;
    }

    cudaLaunchConfig_t config{};
    config.gridDim = static_cast<unsigned>(grid.blocks);
    config.blockDim = grid.threads;
    config.dynamicSmemBytes = grid.shared_bytes;
    config.stream = stream_;
    config.attrs = attributes;
    config.numAttrs = count;
    void* arguments[] = {const_cast<Params*>(&params)};
    check(cudaLaunchKernelExC(&config, reinterpret_cast<const void*>(kernel), arguments),
          "launch a kernel");
  }

 private:
  cudaStream_t stream_;
  DeviceTraits traits_;
};

__device__ __forceinline__ std::int64_t global_thread() {
  return std::int64_t{blockIdx.x} * kBlock + threadIdx.x;
}

}  // namespace warpfuse::cuda
