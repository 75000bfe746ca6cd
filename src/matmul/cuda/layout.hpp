// What the GPU's routes need to know of how an operand lies in memory.
#pragma once

#include <cstdint>

#include "core/integer_math.hpp"
#include "cuda/tiling.hpp"
#include "matmul/product.hpp"

namespace warpfuse::matmul_family {

using enum Product::Slot;

inline constexpr double kSectorBytes = cuda::kSectorBytes;

/// A matrix as `count` lines of `length` neighbouring elements. A vector with gaps is many lines
/// of one element.
struct Lines {
  /// Otherwise neither axis has a unit stride, and the lines are those along the shorter stride.
  bool dense;
  /// Lines run along a's or out's rows, or b's columns. Otherwise along the depth, or out's
  /// columns.
  bool across;
  std::int64_t length;
  std::int64_t count;
  /// From one line to the next; 0 if there is one line.
  std::int64_t stride;
  /// In bytes, of the start of every line of every matrix: a power of two, at most 16.
  int alignment;

  [[nodiscard]] bool aligned() const { return alignment == 16; }
};

Lines lines_of(const Product& product, Product::Slot slot);

/// What reading or writing the operand once moves through memory, in whole sectors.
double bytes_of(const Product& product, Product::Slot slot);

/// A product with the facts that every route asks about.
struct Survey {
  explicit Survey(const Product& product);

  const Product& product;
  Lines out;
  Lines a;
  Lines b;
  std::int64_t matrices;  ///< positions of the batch
  std::int64_t terms;     ///< positions of `summed`
  double out_bytes;
  double a_bytes;
  double b_bytes;

  [[nodiscard]] double bytes() const { return out_bytes + a_bytes + b_bytes; }
  /// How many steps of `depth` cover a sum.
  [[nodiscard]] std::int64_t steps(int depth) const {
    return terms * ceil_div(product.depth.size, depth);
  }
};

/// Where a route leaves sums that another kernel finishes: [split][matrix][row][pitch], in the
/// dtype that it computes in.
struct PartialSums {
  PartialSums(const Product& product, std::int64_t splits);

  std::int64_t pitch;
  std::int64_t matrix_stride;
  std::int64_t split_stride;
  std::int64_t bytes;
};

}  // namespace warpfuse::matmul_family
