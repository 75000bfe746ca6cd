#include <algorithm>

#include "core/dispatch.hpp"
#include "core/indexer.hpp"
#include "cpu/parallel.hpp"
#include "vector/problems.hpp"
#include "vector/selection.hpp"

namespace warpfuse::cpu {
namespace {

using vector::Selection;

constexpr std::int64_t kWindowsPerTask = 4096;

void select_segment(const Selection& s, std::int64_t series, const Offsets& offsets,
                    std::int64_t segment) {
  const bool writes = s.step == Selection::Step::write;
  const std::int64_t end = std::min((segment + 1) * Selection::kSegment, s.windows);
  std::int64_t kept_before = writes ? vector::kept_before_segment(s, series, segment) : 0;
  for (std::int64_t window = segment * Selection::kSegment; window < end; ++window) {
    const bool kept = vector::is_kept(s, series, window);
    if (writes) vector::write_slot(s, series, offsets, window, kept, kept_before);
    kept_before += kept ? 1 : 0;
  }
  vector::finish_segment(s, series, offsets, segment, kept_before);
}

}  // namespace

template <>
void solve(const Context& /*context*/, const vector::ClusterSelection& problem) {
  const Selection& s = problem.selection;
  const Indexer<> series(problem.series);
  const std::int64_t segments = iteration_count(problem.series) * s.segments;
  const std::int64_t per_task =
      kWindowsPerTask / std::clamp<std::int64_t>(s.windows, 1, Selection::kSegment);
  parallel_ranges(segments, per_task, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      select_segment(s, i / s.segments, series(i / s.segments), i % s.segments);
    }
  });
}

}  // namespace warpfuse::cpu
