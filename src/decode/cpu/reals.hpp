// Moves runs of channels or keys between an array of any real dtype and dense floats.
#pragma once

#include <cstdint>

#include "cpu/conversions.hpp"
#include "decode/array.hpp"

namespace warpfuse::cpu::attention {

/// Along the last axis, from `offset` on.
template <int Rank>
void read_reals(const decode::Array<Rank>& array, std::int64_t offset, int count, float* to) {
  const std::int64_t stride = array.strides[Rank - 1];
  if (array.dtype == DType::f64) {
    for (int i = 0; i < count; ++i) to[i] = decode::read_real(array, offset + i * stride);
  } else {
    conversions_of<float>().read(array, offset, stride, count, to);
  }
}

/// The array is f16, bf16 or f32.
template <int Rank>
void write_reals(const float* from, int count, const decode::Array<Rank>& array,
                 std::int64_t offset) {
  conversions_of<float>().write(from, count, array, offset, array.strides[Rank - 1]);
}

}  // namespace warpfuse::cpu::attention
