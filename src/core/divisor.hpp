#pragma once

#include <cstdint>

#include "core/integer_math.hpp"

namespace warpfuse {

/// Divides by multiplying (Granlund and Montgomery): a 64-bit division takes a GPU some hundred
/// instructions. Exact for every non-negative int64.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(std::int64_t value)
      : value_(value),
        multiplier_(
            static_cast<std::uint64_t>((__uint128_t{1} << (63 + ceil_log2(value))) / value) + 1),
        shift_(ceil_log2(value)) {}

  struct Result {
    std::int64_t quotient;
    std::int64_t remainder;
  };

  [[nodiscard]] WARPFUSE_SHARED Result divide(std::int64_t n) const {
    const std::uint64_t doubled = 2 * static_cast<std::uint64_t>(n);
#ifdef __CUDA_ARCH__
    const std::uint64_t high = __umul64hi(multiplier_, doubled);
#else
    const auto high = static_cast<std::uint64_t>(__uint128_t{multiplier_} * doubled >> 64U);
#endif
    const auto quotient = static_cast<std::int64_t>(high >> shift_);
    return {quotient, n - quotient * value_};
  }

 private:
  std::int64_t value_ = 1;
  std::uint64_t multiplier_ = (std::uint64_t{1} << 63U) + 1;
  int shift_ = 0;
};

}  // namespace warpfuse
