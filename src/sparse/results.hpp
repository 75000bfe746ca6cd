// Each operator's checks and results, as `describe` has them but with no bound on scratch, which an
// eager call has no use for.
#pragma once

#include <optional>

#include "warpfuse/sparse.hpp"

namespace warpfuse::sparse_family {

Description matmul_results(const sparse::Pattern& pattern, const View& data, const View& x,
                           const sparse::MatmulOptions& options);
Description sddmm_results(const sparse::Pattern& pattern, const View& u, const View& v,
                          const sparse::SddmmOptions& options);
Description to_dense_results(const sparse::Pattern& pattern, const View& data,
                             const std::optional<View>& count);
Description pick_results(const sparse::Pattern& pattern, const View& dense,
                         const std::optional<View>& count);
Description from_dense_results(const View& dense, const sparse::FromDenseOptions& options);
Description expand_rows_results(const sparse::Pattern& pattern);
Description compress_results(const sparse::Pattern& pattern, bool transpose);

}  // namespace warpfuse::sparse_family
