#pragma once

#include "core/operand.hpp"

namespace warpfuse::sparse_family {

/// Takes the lazy signs off one of the three arrays of a product, by changing those of the other
/// two. `first` holds floats.
inline void shed_signs(Operand& array, Operand& first, Operand& second) {
  if (array.conjugate) {
    first = first.conjugated();
    second = second.conjugated();
  }
  first.negated = first.negated != array.negated;
  array.conjugate = array.negated = false;
}

/// The same for an array and its copy.
inline void shed_signs(Operand& array, Operand& other) {
  Operand none;
  shed_signs(array, other, none);
}

}  // namespace warpfuse::sparse_family
