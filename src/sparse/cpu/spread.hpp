// A product with one column, in the entries' own order.
//
// Reading values through a plan's `order` misses the cache for each of them, which took 2 to 6
// times as long as adding each term where it belongs.
#pragma once

#include <cstddef>

#include "sparse/problems.hpp"
#include "warpfuse/context.hpp"

namespace warpfuse::cpu::sparse {

/// What a plan tells.
struct Known {
  bool has_short_sums = false;  ///< else they are kept in doubles
  bool is_banded = false;
};

void spread(const Context& context, const sparse_family::ScatterProduct& problem, Known known = {});
std::size_t spread_scratch(const sparse_family::ScatterProduct& problem);

}  // namespace warpfuse::cpu::sparse
