// What `decode_attention` and Paddle's operator check, and do, alike.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/checks.hpp"
#include "decode/problems.hpp"

namespace warpfuse::decode {

/// In f32, where it is divided by.
void check_positive(const Checks& checks, std::string_view name, double value);

/// Refuses a head size, a number of queries or a capacity that the kernels cannot count.
void check_limits(const Checks& checks, std::int64_t queries, std::int64_t dim,
                  std::int64_t capacity);

/// A cache with each key's or value's channels evenly spaced.
Cache plain_cache(const View& view);

/// What errors call the arrays that hold indices.
struct IndexNames {
  std::string_view lengths;
  std::string_view table;
  /// What sets the problem's capacity.
  std::string_view row = "a row";
};

/// Throws IndexError for a length, a table's entry or a rotary position that the call would use and
/// that is out of range. On a GPU it does so only for WARPFUSE_CHECK, since it must wait.
void check_indices(const Checks& checks, const Context& context, const Attention& problem,
                   IndexNames names);

}  // namespace warpfuse::decode
