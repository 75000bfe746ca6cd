// An operand that a kernel cannot use where it lies passes through a dense buffer, a block at a
// time, in the type that the kernel computes in. So layouts and 16-bit floats add no kernels.
#pragma once

#include <cstdint>

#include "matmul/cpu/block.hpp"

namespace warpfuse::cpu::matmul {

/// Where a kernel finds an operand: in its array, or in a buffer with this matrix axis contiguous.
enum class Staging : std::uint8_t { none, along_rows, along_columns, along_depth };

class Stage {
 public:
  /// Points the block's operand at `buffer`. What a batch or sum shares is there only once.
  Stage(Block& block, Slot slot, Staging staging, void* buffer);

  /// Copies from the array to the buffer.
  void fill() const;
  /// The reverse, which spoils the buffer.
  void drain() const;

  /// In the buffer.
  [[nodiscard]] std::int64_t elements() const { return elements_; }

 private:
  Operand array_;
  void* buffer_;
  Loop loop_;  ///< with the buffer's strides, and then the array's
  std::int64_t elements_ = 1;
};

}  // namespace warpfuse::cpu::matmul
