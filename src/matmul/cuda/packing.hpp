// Replaces operands by aligned copies in scratch, laid out so that their axes fold.
#pragma once

#include <array>
#include <cstdint>

#include "matmul/product.hpp"

namespace warpfuse::matmul_family {

struct Packs {
  std::array<bool, 3> slots{};  ///< whether each Product::Slot is copied
  /// An axis whose two operands are both copied grows to a multiple of 16 bytes. cuBLASLt keeps its
  /// fast kernels for such sizes, however well the lines are aligned.
  bool pads = false;

  bool operator[](Product::Slot slot) const { return slots[slot]; }
  auto operator<=>(const Packs&) const = default;
};

/// Moves the elements of one operand between its own memory and its copy.
struct Copy {
  enum Slot : std::uint8_t { kTo, kFrom };

  Operand to;
  Operand from;  ///< null data gives zeros
  Loop loop;     ///< in the order of `to`'s memory

  [[nodiscard]] Copy reversed() const;
  /// The dimension along which `from` steps least, if tiles that turn it into the innermost one
  /// would be full enough. Otherwise 0.
  [[nodiscard]] int turned_dimension() const;
};

/// A broadcast operand's copy stays broadcast along the batch.
struct Packed {
  /// The copies have null data, which counts as aligned, until `place` is called.
  Packed(const Product& original, Packs packs);

  void place(Product::Slot slot, void* memory);
  /// Clears what padding added to the depth of a or b.
  [[nodiscard]] Copy zeros(Product::Slot slot) const;

  Product product;
  std::array<Copy, 3> copies;  ///< into scratch
  std::array<std::int64_t, 3> bytes{};
  std::int64_t added_depth = 0;
};

}  // namespace warpfuse::matmul_family
