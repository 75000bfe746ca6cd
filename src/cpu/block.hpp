// SIMD kernels see only dense blocks of the type they compute in. An array that is already so is
// used where it lies; any other layout, dtype or lazy sign passes through a buffer in the L1 cache.
#pragma once

#include <array>
#include <cstdint>

#include "core/operand.hpp"
#include "cpu/cache.hpp"
#include "cpu/conversions.hpp"

namespace warpfuse::cpu {

template <class T>
inline constexpr int kBlockLength = 8192 / sizeof(T);

/// Whether kernels can use a run of the operand where it lies.
template <class T>
bool is_dense(const Operand& operand, std::int64_t stride) {
  return operand.dtype == kDTypeOf<T> && stride == 1 && !operand.conjugate && !operand.negated;
}

/// Blocks of one operand, whose elements lie `stride` apart.
template <class T>
class Block {
 public:
  Block(const Operand& operand, std::int64_t stride)
      : operand_(operand), stride_(stride), direct_(is_dense<T>(operand, stride)) {}

  /// Null for an absent operand.
  const T* read(std::int64_t offset, std::int64_t count) {
    if (operand_.data == nullptr) return nullptr;
    if (direct_) return operand_.as<T>() + offset;
    conversions_of<T>().read(operand_, offset, stride_, count, buffer_.data());
    return buffer_.data();
  }

  /// `fill(T*)` produces the values.
  template <class Fill>
  void write(std::int64_t offset, std::int64_t count, Fill&& fill) {
    if (direct_) return fill(operand_.as<T>() + offset);
    fill(buffer_.data());
    conversions_of<T>().write(buffer_.data(), count, operand_, offset, stride_);
  }

 private:
  Operand operand_;
  std::int64_t stride_;
  bool direct_;
  alignas(kCacheLine) std::array<T, kBlockLength<T>> buffer_;
};

}  // namespace warpfuse::cpu
