// The Vector family. docs/vector.md defines each operator.
//
// Every function checks all its arguments before it writes anything. On a GPU it queues work on the
// context's stream and returns. Its namesake in `describe` gives the results to allocate.
#pragma once

#include <cstdint>
#include <optional>

#include "warpfuse/arguments.hpp"
#include "warpfuse/context.hpp"
#include "warpfuse/description.hpp"
#include "warpfuse/view.hpp"

namespace warpfuse {

struct SumOptions {
  Axes axis = -1;
  std::optional<DType> dtype{};  ///< of the result, and of the arithmetic if that is wider
  bool keepdims = false;
};

struct PeakOptions {
  Axes axis = -1;
  bool keepdims = false;
};

struct ScanOptions {
  std::optional<std::int64_t> axis = -1;  ///< nullopt flattens
  std::optional<DType> dtype{};
};

struct TakeOptions {
  std::optional<std::int64_t> axis = -1;  ///< nullopt flattens
};

struct ClusterOptions {
  double threshold = 0;
  std::int64_t window = 0;
  std::optional<std::int64_t> axis = -1;  ///< nullopt flattens
};

/// Σ x
void sum(const Context& context, const View& x, const View& out, const SumOptions& options = {});
/// Σ x·y
void dot(const Context& context, const View& x, const View& y, const View& out,
         const SumOptions& options = {});
/// Σ conj(x)·y
void inner(const Context& context, const View& x, const View& y, const View& out,
           const SumOptions& options = {});
inline void vdot(const Context& context, const View& x, const View& y, const View& out,
                 const SumOptions& options = {}) {
  inner(context, x, y, out, options);
}
/// Σ conj(x)·y / w
void weighted_inner(const Context& context, const View& x, const View& y,
                    const std::optional<View>& w, const View& out, const SumOptions& options = {});

void min(const Context& context, const View& x, const View& out, const PeakOptions& options = {});
void max(const Context& context, const View& x, const View& out, const PeakOptions& options = {});
/// The largest value and its index. The first tie wins, and so does the first NaN.
void max_loc(const Context& context, const View& x, const View& value, const View& index,
             const PeakOptions& options = {});
/// The same for magnitudes.
void abs_max_loc(const Context& context, const View& x, const View& value, const View& index,
                 const PeakOptions& options = {});

/// Inclusive running sum.
void cumsum(const Context& context, const View& x, const View& out,
            const ScanOptions& options = {});

/// re² + im²
void squared_norm(const Context& context, const View& x, const View& out);
/// conj(x)·y
void correlate(const Context& context, const View& x, const View& y, const View& out);
/// x += factor·y
void multiply_and_add(const Context& context, const View& x, const View& y, Scalar factor);
void multiply_and_add(const Context& context, const View& x, const View& y, const View& factor);

/// Gathers along an axis. Negative indices count from the end.
void take(const Context& context, const View& x, const View& indices, const View& out,
          const TakeOptions& options = {});

/// Keeps each window's largest sample if it is above the threshold and beats both neighbours'.
void threshold_and_cluster(const Context& context, const View& x, const View& values,
                           const View& indices, const View& count, const ClusterOptions& options);

namespace describe {

Description sum(const View& x, const SumOptions& options = {});
Description dot(const View& x, const View& y, const SumOptions& options = {});
Description inner(const View& x, const View& y, const SumOptions& options = {});
Description weighted_inner(const View& x, const View& y, const std::optional<View>& w,
                           const SumOptions& options = {});
Description min(const View& x, const PeakOptions& options = {});
Description max(const View& x, const PeakOptions& options = {});
Description max_loc(const View& x, const PeakOptions& options = {});
Description abs_max_loc(const View& x, const PeakOptions& options = {});
Description cumsum(const View& x, const ScanOptions& options = {});
Description squared_norm(const View& x);
Description correlate(const View& x, const View& y);
Description multiply_and_add(const View& x, const View& y, Scalar factor);
Description multiply_and_add(const View& x, const View& y, const View& factor);
Description take(const View& x, const View& indices, const TakeOptions& options = {});
Description threshold_and_cluster(const View& x, const ClusterOptions& options);

}  // namespace describe
}  // namespace warpfuse
