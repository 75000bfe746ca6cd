#pragma once

#include <optional>

#include "core/checks.hpp"
#include "core/promotion.hpp"

namespace warpfuse::vector {

/// The result dtype of a sum or scan whose terms promote to `terms`.
inline DType sum_result_dtype(const Checks& checks, DType terms, std::optional<DType> requested) {
  if (!requested) return sum_dtype(terms);
  checks.dtype("the result", *requested, kArithmeticDTypes);
  if (kind_of(*requested) < kind_of(terms)) {
    checks.fail<TypeError>("dtype ", *requested, " cannot hold a sum of ", terms,
                           " terms; expected one of the same kind or a higher one");
  }
  return *requested;
}

/// The wider of the terms and the result, so a narrow result is rounded only once.
constexpr DType sum_compute_dtype(DType terms, DType result) {
  return compute_dtype(sum_dtype(promote(terms, result)));
}

}  // namespace warpfuse::vector
