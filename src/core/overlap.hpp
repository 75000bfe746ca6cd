// Whether views share memory. Interleaved views, such as a matrix's columns, do not.
//
// The exact question is NP-hard, so the search is bounded: a layout that exhausts it counts as
// overlapping. Slices and permutations of one array are settled in a few steps.
#pragma once

#include "warpfuse/view.hpp"

namespace warpfuse {

bool overlaps(const View& a, const View& b);

/// Whether two index tuples reach the same element.
bool overlaps_itself(const View& view);

/// Whether `input`, broadcast against `output`, puts each element exactly where `output` does.
bool same_elements(const View& input, const View& output);

}  // namespace warpfuse
