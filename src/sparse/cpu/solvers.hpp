// The problems that others are reduced to.
#pragma once

#include "core/dispatch.hpp"
#include "sparse/problems.hpp"

namespace warpfuse::cpu {

template <>
void solve(const Context& context, const sparse_family::Ordering& problem);
template <>
std::size_t scratch_needed(const sparse_family::Ordering& problem);

template <>
void solve(const Context& context, const sparse_family::RowProduct& problem);
template <>
std::size_t scratch_needed(const sparse_family::RowProduct& problem);

}  // namespace warpfuse::cpu
