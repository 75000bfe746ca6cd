#pragma once

#include <cstdint>
#include <type_traits>

#include "core/integer_math.hpp"

namespace warpfuse {

/// Divides by multiplying (Granlund and Montgomery): a 64-bit division takes a GPU some hundred
/// instructions. Exact for every non-negative Integer, which has 32 or 64 bits.
template <class Integer>
class DivisorOf {
  using Word = std::make_unsigned_t<Integer>;
  static constexpr unsigned kBits = 8 * sizeof(Word);
  using Wide = std::conditional_t<kBits == 64, __uint128_t, std::uint64_t>;

 public:
  DivisorOf() = default;
  explicit DivisorOf(Integer value)
      : value_(value),
        multiplier_(static_cast<Word>((Wide{1} << (kBits - 1 + ceil_log2(value))) / value) + 1),
        shift_(ceil_log2(value)) {}

  struct Result {
    Integer quotient;
    Integer remainder;
  };

  [[nodiscard]] WARPFUSE_SHARED Result divide(Integer n) const {
    const auto quotient = static_cast<Integer>(high_product(2 * static_cast<Word>(n)) >> shift_);
    return {quotient, n - quotient * value_};
  }

 private:
  [[nodiscard]] WARPFUSE_SHARED Word high_product(Word n) const {
#ifdef __CUDA_ARCH__
    if constexpr (kBits == 64) {
      return __umul64hi(multiplier_, n);
    } else {
      return __umulhi(multiplier_, n);
    }
#else
    return static_cast<Word>(Wide{multiplier_} * n >> kBits);
#endif
  }

  Integer value_ = 1;
  Word multiplier_ = (Word{1} << (kBits - 1)) + 1;
  int shift_ = 0;
};

using Divisor = DivisorOf<std::int64_t>;
using SmallDivisor = DivisorOf<int>;

}  // namespace warpfuse
