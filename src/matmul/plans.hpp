// Asks the back ends how they would run a product, without running it.
#pragma once

#include <cstddef>

#include "matmul/product.hpp"

namespace warpfuse::matmul_family {

/// In terms of the caller's a and b.
MatmulPlan plan_on(Device device, const Product& product);

/// Enough for the product on any device.
std::size_t scratch_bound(const Product& product);

}  // namespace warpfuse::matmul_family
