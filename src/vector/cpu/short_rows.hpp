#pragma once

#include "vector/problems.hpp"

namespace warpfuse::cpu {

/// Solves the problem if its rows are short enough to go several to a block, and says whether it
/// did.
bool reduce_short_rows(const vector::Reduction& problem);

}  // namespace warpfuse::cpu
