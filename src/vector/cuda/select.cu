// A warp takes one segment of a series, a window to each lane. A ballot then tells every lane how
// many kept windows precede its own.
#include "core/dispatch.hpp"
#include "core/indexer.hpp"
#include "cuda/launch.cuh"
#include "cuda/warp.cuh"
#include "vector/problems.hpp"
#include "vector/selection.hpp"

namespace warpfuse::cuda {
namespace {

using vector::Selection;

struct SelectParams {
  Selection selection;
  std::int64_t series_count;
  Divisor by_segments;
  Indexer<> series;
};

__launch_bounds__(kBlock)
__global__ void select_segments(const __grid_constant__ SelectParams p) {
  const Selection& s = p.selection;
  const auto [series, segment] = p.by_segments.divide(global_thread() / kWarp);
  const int lane = threadIdx.x % kWarp;
  const Offsets offsets = p.series(series);
  await_predecessor();
  if (series >= p.series_count) return;

  const bool writes = s.step == Selection::Step::write;
  const std::int64_t end = std::min((segment + 1) * Selection::kSegment, s.windows);
  std::int64_t kept_before = writes ? vector::kept_before_segment(s, series, segment) : 0;
  for (std::int64_t first = segment * Selection::kSegment; first < end; first += kWarp) {
    const std::int64_t window = first + lane;
    const bool kept = window < end && vector::is_kept(s, series, window);
    const unsigned kept_lanes = __ballot_sync(kAllLanes, kept);
    if (writes && window < end) {
      vector::write_slot(s, series, offsets, window, kept,
                         kept_before + __popc(kept_lanes & ((1U << lane) - 1)));
    }
    kept_before += __popc(kept_lanes);
  }
  if (lane == 0) vector::finish_segment(s, series, offsets, segment, kept_before);
}

}  // namespace

template <>
void solve(const Context& context, const vector::ClusterSelection& problem) {
  const Selection& s = problem.selection;
  const SelectParams params{s, iteration_count(problem.series), Divisor(s.segments),
                            Indexer<>(problem.series)};
  const Launcher launch(context);
  launch(select_segments, {ceil_div(params.series_count * s.segments, kWarpsPerBlock)}, params);
}

}  // namespace warpfuse::cuda
