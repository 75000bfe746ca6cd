#pragma once

#include "cpu/block.hpp"
#include "vector/cpu/kernels.hpp"

namespace warpfuse::cpu {

/// The blocks of a product's or a plain sum's operands. Kernels conjugate a product's x for free.
template <class T>
class TermBlocks {
 public:
  TermBlocks(const Operand& x, std::int64_t x_stride, const Operand& y, std::int64_t y_stride)
      : conjugate_x_(x.conjugate && y.data != nullptr),
        x_(conjugate_x_ ? x.conjugated() : x, x_stride),
        y_(y, y_stride) {}

  Terms<T> read(std::int64_t x_offset, std::int64_t y_offset, std::int64_t count) {
    return {x_.read(x_offset, count), y_.read(y_offset, count), nullptr, conjugate_x_};
  }

 private:
  bool conjugate_x_;
  Block<T> x_;
  Block<T> y_;
};

}  // namespace warpfuse::cpu
