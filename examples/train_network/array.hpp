// warpfuse owns no memory, so a program brings its own arrays. This one lives on either device.
#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <vector>
#include <warpfuse/view.hpp>

#ifdef WITH_CUDA_RUNTIME
#include <cuda_runtime_api.h>
#endif

namespace wf = warpfuse;

template <class T>
class Array {
 public:
  /// Row-major. Values that are not given are zero.
  Array(wf::Device device, const wf::Shape& shape, std::vector<T> values = {}) {
    values.resize(wf::element_count(shape));
    memory_ = allocate(device, values.size());
    view_ = wf::View(memory_.get(), shape, device);
    copy(memory_.get(), values.data());
  }

  operator const wf::View&() const { return view_; }

  /// On a GPU this waits for the work on the default stream.
  [[nodiscard]] std::vector<T> to_host() const {
    std::vector<T> values(view_.size());
    copy(values.data(), memory_.get());
    return values;
  }

 private:
  static std::shared_ptr<T[]> allocate([[maybe_unused]] wf::Device device, std::size_t count) {
#ifdef WITH_CUDA_RUNTIME
    if (device.is_cuda()) {
      void* memory = nullptr;
      check(cudaMalloc(&memory, count * sizeof(T)));
      return {static_cast<T*>(memory), cudaFree};
    }
#endif
    return std::make_unique<T[]>(count);
  }

  void copy(T* to, const T* from) const {
    const std::size_t bytes = view_.size() * sizeof(T);
#ifdef WITH_CUDA_RUNTIME
    if (view_.device.is_cuda()) return check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
#endif
    std::memcpy(to, from, bytes);
  }

#ifdef WITH_CUDA_RUNTIME
  static void check(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
  }
#endif

  std::shared_ptr<T[]> memory_;
  wf::View view_;
};
