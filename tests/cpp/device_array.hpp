// Test arrays on either device. Each has an allocation of exactly its size, so that a sanitizer
// sees any access past its end.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <complex>
#include <cstdlib>
#include <cstring>
#include <vector>

#if WARPFUSE_WITH_CUDA
#include <cuda_runtime_api.h>
#endif

#include "core/element.hpp"
#include "core/float8.hpp"
#include "warpfuse/warpfuse.hpp"

namespace warpfuse::testing {

using Values = std::vector<std::complex<double>>;

/// Starts as 0xff bytes: NaN in every float, -1 in every integer.
class Buffer {
 public:
  Buffer(std::size_t bytes, Device device)
      : host_(bytes, 0xff), data_(host_.data()), on_gpu_(device.is_cuda()) {
#if WARPFUSE_WITH_CUDA
    if (on_gpu_) {
      EXPECT_EQ(cudaMalloc(&data_, bytes), cudaSuccess);
    }
#endif
    upload();
  }
#if WARPFUSE_WITH_CUDA
  ~Buffer() {
    if (on_gpu_) cudaFree(data_);
  }
#endif
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  [[nodiscard]] void* data() const { return data_; }
  [[nodiscard]] std::size_t size() const { return host_.size(); }
  void* host() { return host_.data(); }
  void upload() { copy(data_, host()); }
  void download() { copy(host(), data_); }

 private:
  void copy([[maybe_unused]] void* to, [[maybe_unused]] const void* from) const {
    if (!on_gpu_) return;
#if WARPFUSE_WITH_CUDA
    EXPECT_EQ(cudaMemcpy(to, from, size(), cudaMemcpyDefault), cudaSuccess);
#endif
  }

  std::vector<unsigned char> host_;
  void* data_;
  bool on_gpu_;
};

/// A row-major array that starts `offset` elements into its allocation.
class Array {
 public:
  Array(DType dtype, const Shape& shape, Device device, std::int64_t offset = 0)
      : offset_(offset),
        buffer_((element_count(shape) + offset) * itemsize(dtype), device),
        view_(static_cast<char*>(buffer_.data()) + offset * itemsize(dtype), dtype, shape, device) {
  }

  operator const View&() const { return view_; }

  void set(const Values& values) {
    if (view_.dtype == DType::boolean) {
      std::transform(values.begin(), values.end(), static_cast<bool*>(buffer_.host()) + offset_,
                     [](auto value) { return value != 0.0; });
    } else if (itemsize(view_.dtype) == 1) {
      std::transform(values.begin(), values.end(), bytes(),
                     [&](auto value) { return to_byte(value.real()); });
    }
    visit_stored(view_.dtype, [&]<class Stored>(Tag<Stored>) {
      Stored* elements = static_cast<Stored*>(buffer_.host()) + offset_;
      for (const auto value : values) {
        if constexpr (kIsComplex<Stored>) {
          *elements++ = convert<Stored>(Complex<double>{value.real(), value.imag()});
        } else {
          *elements++ = convert<Stored>(value.real());
        }
      }
    });
    buffer_.upload();
  }

  Values get() {
    buffer_.download();
    Values values(view_.size());
    if (itemsize(view_.dtype) == 1) {
      std::transform(bytes(), bytes() + view_.size(), values.begin(),
                     [&](std::uint8_t byte) { return from_byte(byte); });
    }
    visit_stored(view_.dtype, [&]<class Stored>(Tag<Stored>) {
      const Stored* elements = static_cast<const Stored*>(buffer_.host()) + offset_;
      for (auto& value : values) {
        const auto wide = convert<Complex<double>>(*elements++);
        value = {wide.re, wide.im};
      }
    });
    return values;
  }

 private:
  std::uint8_t* bytes() { return static_cast<std::uint8_t*>(buffer_.host()) + offset_; }

  [[nodiscard]] std::uint8_t to_byte(double value) const {
    if (view_.dtype == DType::f8e4m3) return to_float8(static_cast<float>(value)).bits;
    return static_cast<std::uint8_t>(static_cast<int>(value));
  }

  [[nodiscard]] double from_byte(std::uint8_t byte) const {
    if (view_.dtype == DType::f8e4m3) return to_float(Float8{byte});
    return static_cast<std::int8_t>(byte);
  }

  std::int64_t offset_;
  Buffer buffer_;
  View view_;
};

inline double rounding_of(DType dtype) {
  return dtype == DType::bf16  ? 0x1p-8
         : dtype == DType::f16 ? 0x1p-11
         : dtype == DType::f32 ? 0x1p-24
                               : 0x1p-53;
}

/// Runs each test on the CPU and, if there is one, on the GPU.
class OnEachDevice : public ::testing::TestWithParam<Device> {
 protected:
  void SetUp() override {
    if (!GetParam().is_cuda()) return;
    const std::string reason = cuda_status().off_reason;
    if (reason.empty()) return;
    ASSERT_EQ(std::getenv("WARPFUSE_REQUIRE_GPU"), nullptr) << reason;
    GTEST_SKIP() << reason;
  }

  /// Calls `run` with a context that has only the scratch described.
  template <class Run>
  void with_scratch(const Description& description, const Run& run) {
    const Buffer scratch(description.scratch_bytes, GetParam());
    Workspace workspace(scratch.data(), scratch.size());
    run(Context{.device = GetParam(), .allocator = &workspace});
  }
};

inline auto each_device() { return ::testing::Values(Device::cpu(), Device::cuda()); }

inline std::string device_name(const ::testing::TestParamInfo<Device>& info) {
  return info.param.is_cuda() ? "cuda" : "cpu";
}

}  // namespace warpfuse::testing
