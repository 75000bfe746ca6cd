// Errors for the values of indices.
#pragma once

#include "sparse/arguments.hpp"
#include "sparse/findings.hpp"

namespace warpfuse::sparse_family {

/// A pattern's faults are those of the function that made a matrix of it.
constexpr Checks constructor_checks(Format format) {
  return Checks(format == Format::csr ? "sparse.csr" : "sparse.coo");
}

/// Throws if `findings`, which are of `pattern`, hold a fault.
Survey survey_from(const Findings& findings, const Pattern& pattern);

/// Throws for a wrong `indptr` that no survey has checked. On a GPU it does so only for
/// WARPFUSE_CHECK, since it must wait.
void check_starts(const Checks& checks, const Context& context, const Pattern& pattern);

}  // namespace warpfuse::sparse_family
