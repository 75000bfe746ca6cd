// The piece of a product that one call of a kernel does.
#pragma once

#include <array>
#include <cstdint>

#include "core/element.hpp"
#include "matmul/product.hpp"

namespace warpfuse::cpu::matmul {

using matmul_family::number_as;
using matmul_family::Product;
using Slot = Product::Slot;
using enum Product::Slot;

/// Memory that the next block will use.
struct Upcoming {
  const char* first = nullptr;
  std::int64_t bytes = 0;
};

/// Means what a Product does, with exactly one dimension of each kind.
struct Block {
  std::array<Operand, 3> operands;  ///< by Slot
  Dim rows;
  Dim columns;
  Dim depth;
  Dim summed;
  Dim batch;
  Complex<double> alpha;
  Complex<double> beta;

  // Hints, for prefetching.
  std::array<Upcoming, 3> upcoming{};  ///< by Slot
  bool b_continues = false;            ///< the next block has the rows of b that follow

  [[nodiscard]] bool reads_out() const { return beta.re != 0 || beta.im != 0; }
};

}  // namespace warpfuse::cpu::matmul
