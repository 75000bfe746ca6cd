#pragma once

#include "warpfuse/view.hpp"

namespace warpfuse::python {

/// Maps in a large, dense CPU array that holds nothing yet, with huge pages if `ask` is set and the
/// system has them. Any other array is left alone.
void map_in_huge_pages(const View& fresh, bool ask);

}  // namespace warpfuse::python
