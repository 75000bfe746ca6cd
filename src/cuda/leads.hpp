// Where rows lie against the aligned packs that hold them. Plain C++, for plans.
#pragma once

#include <cstdint>
#include <numeric>

#include "core/operand.hpp"

namespace warpfuse::cuda {

/// How many elements lie between `operand`'s first and the last multiple of `width` before it.
inline int lead_of(const Operand& operand, int width) {
  return static_cast<int>(reinterpret_cast<std::uintptr_t>(operand.data) / itemsize(operand.dtype) %
                          width);
}

/// A row's *lead* is how many elements precede it in its first pack.
struct Leads {
  int first = 0;  ///< of the row at offset 0
  int most = 0;

  /// Of the rows that `dims` place, by their strides in slot 0.
  template <class Dims>
  static Leads of(const Operand& operand, int width, const Dims& dims) {
    std::int64_t grain = width;
    for (const auto& dim : dims) grain = std::gcd(grain, dim.strides[0]);
    const int first = lead_of(operand, width);
    return {first, static_cast<int>(width - grain + first % grain)};
  }

  [[nodiscard]] WARPFUSE_SHARED int at(std::int64_t offset, int width) const {
    return (first + static_cast<int>(offset)) & (width - 1);
  }
};

}  // namespace warpfuse::cuda
