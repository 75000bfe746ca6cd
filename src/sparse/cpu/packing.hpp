#pragma once

#include "sparse/cpu/tasks.hpp"

namespace warpfuse::cpu::sparse {

/// A copy in scratch of an operand that kernels cannot take as it lies, if its rows are read often
/// enough to repay that. Otherwise they are gathered for each use. Nothing broadcast is ever
/// expanded.
class Packing {
 public:
  /// The operand is `slot` in each of `loops`, and each of its matrices has `uses` rows read.
  Packing(const Dense& dense, DType dtype, std::int64_t rows, std::int64_t width, std::int64_t uses,
          Slot slot, std::initializer_list<const Loop*> loops);

  /// 0 if there is to be no copy.
  [[nodiscard]] std::int64_t bytes() const { return bytes_; }

  /// Makes the copy, if any, and points the same operand and loops at it.
  void apply(void* memory, Dense& dense, std::initializer_list<Loop*> loops) const;

 private:
  DType dtype_;
  std::int64_t rows_;
  std::int64_t width_;
  Slot slot_;
  std::int64_t bytes_ = 0;
};

}  // namespace warpfuse::cpu::sparse
