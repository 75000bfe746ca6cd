// The reduction engine finds each window's peak; a selection then keeps some and packs them.
#include <cmath>

#include "core/checks.hpp"
#include "core/dispatch.hpp"
#include "core/promotion.hpp"
#include "core/scratch.hpp"
#include "vector/flatten.hpp"
#include "vector/problems.hpp"
#include "warpfuse/vector.hpp"

namespace warpfuse {
namespace {

using vector::ClusterSelection;
using vector::Reduction;
using vector::Selection;

constexpr Checks kChecks("threshold_and_cluster");

/// How x divides into series and windows, and the scratch that this takes.
struct Windows {
  bool flat;
  int axis;
  std::int64_t length;
  std::int64_t count;
  std::int64_t segments;
  Shape batch;

  Windows(const View& x, const ClusterOptions& options)
      : flat(!options.axis || x.rank() == 0),
        axis(options.axis ? kChecks.axis(*options.axis, x.rank()) : 0),
        length(flat ? x.size() : x.shape[axis]),
        count(ceil_div(length, options.window)),
        segments(std::max<std::int64_t>(ceil_div(count, Selection::kSegment), 1)) {
    for (int other = 0; !flat && other < x.rank(); ++other) {
      if (other != axis) batch.push_back(x.shape[other]);
    }
  }

  [[nodiscard]] std::int64_t bytes_per_peak_array() const {
    return element_count(batch) * count * 8;
  }
  [[nodiscard]] std::int64_t segment_counts() const {
    return segments > 1 ? element_count(batch) * segments : 0;
  }
  /// Only flattening a view that no single stride can walk needs a copy.
  [[nodiscard]] std::int64_t copy_bytes(const View& x) const {
    return flat && !vector::flat_view(x) ? x.size() * itemsize(x.dtype) : 0;
  }
};

/// The batch dimensions, with the strides of x and the three results.
Loop series_loop(const View& x, const View& values, const View& indices, const View& count,
                 int axis) {
  Loop loop;
  for (int other = x.rank() - 1; other >= 0; --other) {
    if (other == axis) continue;
    loop.push_back({x.shape[other],
                    {x.strides[other], values.strides[other], indices.strides[other],
                     count.strides[other < axis ? other : other - 1]}});
  }
  return folded_in_memory_order(loop, /*operands=*/1);
}

/// Fills in the peaks of `count` windows of `length` samples, starting at window `first`.
void find_peaks(const Context& context, const ClusterSelection& cluster, std::int64_t first,
                std::int64_t count, std::int64_t length) {
  if (count == 0 || length == 0) return;
  const Selection& s = cluster.selection;
  const std::int64_t stride = s.strides[Selection::kX];

  Loop kept{{s.windows, {stride * length}}};
  for (const Dim& dim : cluster.series) kept.push_back({dim.size, {dim.strides[Selection::kX]}});
  assign_dense_strides(kept, Reduction::kValue);
  assign_dense_strides(kept, Reduction::kIndex);
  kept[0].size = count;
  Loop reduced{{length, {stride}}};
  assign_dense_strides(reduced, Reduction::kIndex);

  Reduction problem{.kind = Reduction::Kind::largest_magnitude,
                    .compute = compute_dtype(s.x.dtype),
                    .x = s.x.advanced(first * s.window * stride),
                    .value = {s.magnitudes + first, DType::f64},
                    .index = {s.peaks + first, DType::i64},
                    .kept = kept,
                    .reduced = reduced};
  problem.fold();
  dispatch(context, problem);
}

void select_peaks(const Context& context, ClusterSelection cluster) {
  Selection& s = cluster.selection;
  if (s.segments > 1) {
    s.step = Selection::Step::count;
    dispatch(context, cluster);
    const Operand counts{s.kept_so_far, DType::i64};
    const Dim rows{iteration_count(cluster.series), {s.segments, s.segments}};
    dispatch(context, vector::Scan{DType::i64, counts, counts, {rows}, {s.segments, {1, 1}}});
  }
  s.step = Selection::Step::write;
  dispatch(context, cluster);
}

}  // namespace

Description describe::threshold_and_cluster(const View& x, const ClusterOptions& options) {
  const DType dtype = kChecks.arithmetic({{"x", &x}});
  if (options.window < 1) kChecks.fail("window is ", options.window, "; expected 1 or more");
  if (std::isnan(options.threshold)) kChecks.fail("threshold is NaN; expected a number");

  const Windows windows(x, options);
  Shape shape = windows.flat ? Shape{0} : x.shape;
  shape[windows.axis] = windows.count;
  const std::size_t scratch_bytes =
      workspace_bytes(windows.copy_bytes(x)) + 2 * workspace_bytes(windows.bytes_per_peak_array()) +
      workspace_bytes(windows.segment_counts() * 8) +
      std::max(vector::reduction_scratch_limit(x.size()),
               vector::scan_scratch_limit(windows.segment_counts(), DType::i64));
  return {{{"values", dtype, shape},
           {"indices", DType::i64, shape},
           {"count", DType::i64, windows.batch}},
          scratch_bytes};
}

void threshold_and_cluster(const Context& context, const View& x, const View& values,
                           const View& indices, const View& count, const ClusterOptions& options) {
  kChecks.arrays(context, {{"x", &x}}, describe::threshold_and_cluster(x, options),
                 {&values, &indices, &count});
  const Windows windows(x, options);
  kChecks.indexable({"indices", &indices}, windows.length);

  const Scratch copy(context, windows.copy_bytes(x));
  View series = x;
  if (windows.flat) {
    series = vector::flat_view(x).value_or(View(copy.as(), x.dtype, {x.size()}, x.device));
    if (copy.as() != nullptr) vector::copy_flat(context, x, series, compute_dtype(x.dtype));
  }

  const Scratch magnitudes(context, windows.bytes_per_peak_array());
  const Scratch peaks(context, windows.bytes_per_peak_array());
  const Scratch kept_so_far(context, windows.segment_counts() * 8);
  const int axis = windows.axis;
  const ClusterSelection cluster{
      {.x = operand(series),
       .values = operand(values),
       .indices = operand(indices),
       .count = operand(count),
       .element_bytes = itemsize(x.dtype),
       .flip = SignFlip(operand(series), operand(values)),
       .strides = {series.strides[axis], values.strides[axis], indices.strides[axis]},
       .window = options.window,
       .windows = windows.count,
       .segments = windows.segments,
       .threshold = options.threshold,
       .magnitudes = magnitudes.as<double>(),
       .peaks = peaks.as<std::int64_t>(),
       .kept_so_far = kept_so_far.as<std::int64_t>()},
      series_loop(series, values, indices, count, axis)};
  if (cluster.empty()) return;

  const std::int64_t whole = windows.length / options.window;
  find_peaks(context, cluster, 0, whole, options.window);
  find_peaks(context, cluster, whole, 1, windows.length % options.window);
  select_peaks(context, cluster);
}

}  // namespace warpfuse
