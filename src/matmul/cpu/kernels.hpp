// The SIMD kernels. They take out and a in the type that they compute in, and b in that or in 16
// bits. Each takes lazy conjugates as they are.
#pragma once

#include <cstdint>

#include "matmul/cpu/block.hpp"

namespace warpfuse::cpu::matmul {

using Multiply = void (*)(const Block& block);

// Each of these gives the kernel for a dtype of b.

/// For b and out with unit strides along the columns.
Multiply row_kernel(DType dtype);

/// For the row kernel's blocks that have some depth, one term, no beta, no b of 16 bits, and
/// exactly these sides. Null if the row kernel is as good.
Multiply narrow_kernel(DType dtype, std::int64_t rows, std::int64_t columns);

/// For a and b with unit strides along the depth.
Multiply dot_kernel(DType dtype);

/// Between dense runs of 16-bit floats and of f32. The 16-bit run may be the upper half of the
/// other's memory when widening, and the lower half when rounding.
struct HalfConversions {
  void (*widen)(const Operand& from, std::int64_t count, float* to);
  void (*round)(const float* from, std::int64_t count, const Operand& to);
};

const HalfConversions& half_conversions();

}  // namespace warpfuse::cpu::matmul
