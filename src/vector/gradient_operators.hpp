// Operators that the Vector family's gradient and batching rules need. They are not public.
#pragma once

#include <cstdint>

#include "warpfuse/vector.hpp"

namespace warpfuse {

struct ScatterOptions {
  std::int64_t length = 0;  ///< of the result along `axis`
  std::int64_t axis = -1;
};

/// The smallest value and its index. The first tie wins, and so does the first NaN.
void min_loc(const Context& context, const View& x, const View& value, const View& index,
             const PeakOptions& options = {});

/// Inclusive running sum, from the last element to the first.
void reverse_cumsum(const Context& context, const View& x, const View& out,
                    const ScanOptions& options = {});

/// x / |x|, or 0 where x is 0.
void sign(const Context& context, const View& x, const View& out);

/// `take` with indices for each series: they have x's rank, and broadcast along the other axes.
void take_along_axis(const Context& context, const View& x, const View& indices, const View& out,
                     std::int64_t axis);

/// The transpose of `take_along_axis`: each element of `out` is the sum of the values whose index
/// names it. An index out of range names none. `out` must be contiguous.
void scatter_add(const Context& context, const View& values, const View& indices, const View& out,
                 const ScatterOptions& options);

namespace describe {

Description min_loc(const View& x, const PeakOptions& options = {});
Description reverse_cumsum(const View& x, const ScanOptions& options = {});
Description sign(const View& x);
Description take_along_axis(const View& x, const View& indices, std::int64_t axis);
Description scatter_add(const View& values, const View& indices, const ScatterOptions& options);

}  // namespace describe
}  // namespace warpfuse
