// Each operator's checks and results, as `describe` has them but with no bound on scratch. That
// takes three plans, which a caller with an allocator need not pay for.
#pragma once

#include "warpfuse/matmul.hpp"

namespace warpfuse::matmul_family {

Description matmul_results(const View& a, const View& b, const MatmulOptions& options);
Description matmul_backward_results(const View& a, const View& b, const View& grad);
Description outer_results(const View& x, const View& y);

}  // namespace warpfuse::matmul_family
