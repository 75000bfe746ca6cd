#pragma once

#include "core/operand.hpp"

namespace warpfuse::sparse_family {

/// Takes the lazy signs off one factor, by changing those of the other and of their product.
inline void shed_signs(Operand& factor, Operand& other, Operand& product) {
  if (factor.conjugate) {
    other = other.conjugated();
    product = product.conjugated();
  }
  other.negated = other.negated != factor.negated;
  factor.conjugate = factor.negated = false;
}

}  // namespace warpfuse::sparse_family
