// Moves elements as bits, for operators that do no arithmetic and so care only about size.
#pragma once

#include <cstdint>

#include "core/element.hpp"
#include "core/operand.hpp"

namespace warpfuse {

struct Bits128 {
  std::uint64_t low;
  std::uint64_t high;
};

/// Calls `f(Tag<Bits>{})` for an unsigned type of 1, 2, 4, 8 or 16 bytes.
WARPFUSE_EITHER_SIDE
template <class F>
WARPFUSE_SHARED void visit_bits(int bytes, F&& f) {
  switch (bytes) {
    case 1:
      return f(Tag<std::uint8_t>{});
    case 2:
      return f(Tag<std::uint16_t>{});
    case 4:
      return f(Tag<std::uint32_t>{});
    case 8:
      return f(Tag<std::uint64_t>{});
    default:
      return f(Tag<Bits128>{});
  }
}

/// The same for at most 8 bytes, which an unsigned integer holds.
WARPFUSE_EITHER_SIDE
template <class F>
WARPFUSE_SHARED void visit_unsigned(int bytes, const F& f) {
  if (bytes == 1) return f(Tag<std::uint8_t>{});
  if (bytes == 2) return f(Tag<std::uint16_t>{});
  if (bytes == 4) return f(Tag<std::uint32_t>{});
  f(Tag<std::uint64_t>{});
}

/// The bits of a mask's element that make it nonzero: all but a float's sign.
constexpr std::uint64_t significant_bits(DType dtype) {
  const std::uint64_t all = ~std::uint64_t{0} >> (64 - 8 * itemsize(dtype));
  return kind_of(dtype) == Kind::real ? all >> 1U : all;
}

/// The sign bits that change when an element moves between lazily negated or conjugated arrays.
class SignFlip {
 public:
  SignFlip() = default;
  SignFlip(const Operand& from, const Operand& to) {
    const bool complex = kind_of(from.dtype) == Kind::complex;
    const int part_bits = 8 * itemsize(from.dtype) / (complex ? 2 : 1);
    const std::uint64_t sign = std::uint64_t{1} << (part_bits - 1);
    const bool negate = from.negated != to.negated;
    if (negate) mask_.low = sign;
    if (complex && negate == (from.conjugate == to.conjugate)) {
      if (part_bits == 64) {
        mask_.high = sign;
      } else {
        mask_.low |= sign << part_bits;
      }
    }
  }

  [[nodiscard]] bool any() const { return (mask_.low | mask_.high) != 0; }

  template <class Bits>
  WARPFUSE_SHARED Bits operator()(Bits bits) const {
    if constexpr (std::is_same_v<Bits, Bits128>) {
      return {bits.low ^ mask_.low, bits.high ^ mask_.high};
    } else {
      return static_cast<Bits>(bits ^ mask_.low);
    }
  }

 private:
  Bits128 mask_{};
};

}  // namespace warpfuse
