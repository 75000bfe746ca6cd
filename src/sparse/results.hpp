// What the bindings need beyond the public API.
#pragma once

#include <optional>

#include "warpfuse/sparse.hpp"

namespace warpfuse::sparse_family {

// Descriptions without the bound on scratch, which an eager call has no use for.
Description matmul_results(const sparse::Pattern& pattern, const View& data, const View& x,
                           const sparse::MatmulOptions& options);
Description sddmm_results(const sparse::Pattern& pattern, const View& u, const View& v,
                          const sparse::SddmmOptions& options);

/// A survey that does not wait: it leaves Findings on the device, as int32 words. `data` is only
/// checked against the pattern. With `padded`, a CSR pattern's rows may end before its entries do.
void inspect(const Context& context, const sparse::Pattern& pattern,
             const std::optional<View>& data, bool padded, const View& findings);
Description describe_inspect(const sparse::Pattern& pattern, const std::optional<View>& data,
                             bool padded);

}  // namespace warpfuse::sparse_family
