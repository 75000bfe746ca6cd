// A survey that does not wait, for the bindings.
#pragma once

#include "warpfuse/sparse.hpp"

namespace warpfuse::sparse_family {

/// Leaves Findings on the device, as int32 words. `data` is only checked against the pattern. With
/// `padded`, a CSR pattern's rows may end before its entries do.
void inspect(const Context& context, const sparse::Pattern& pattern,
             const std::optional<View>& data, bool padded, const View& findings);
Description describe_inspect(const sparse::Pattern& pattern, const std::optional<View>& data,
                             bool padded);

}  // namespace warpfuse::sparse_family
