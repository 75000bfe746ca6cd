// Walks a Loop as a series of short straight runs.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "core/indexer.hpp"

namespace warpfuse::cpu {

/// A run shorter than this costs more to start than to do.
inline constexpr std::int64_t kShortRun = 16;

/// Whether vectors should run across `neighbours` rows of this length, and not along each.
constexpr bool runs_across_rows(std::int64_t length, std::int64_t neighbours, bool along_columns) {
  return length < kShortRun ? neighbours > length : along_columns && neighbours >= kShortRun;
}

/// Trades locality for longer runs, where the innermost dimension is very short.
inline Loop with_long_runs(const Loop& given) {
  Loop loop = given;
  if (given.size() > 1 && given[0].size < kShortRun / 2 && given[1].size > kShortRun) {
    std::swap(loop[0], loop[1]);
  }
  return loop;
}

class Runs {
 public:
  /// The loop is folded. If it is empty, so must the ranges walked be.
  explicit Runs(const Loop& loop)
      : inner_(loop[0]),
        length_(std::max<std::int64_t>(inner_.size, 1)),
        outer_(outer_dims(loop)),
        positions_(iteration_count(loop)) {}

  [[nodiscard]] const Dim& run() const { return inner_; }
  [[nodiscard]] const Offsets& strides() const { return inner_.strides; }
  [[nodiscard]] std::int64_t positions() const { return positions_; }

  /// Calls `f(offsets, count)` for runs of at most `longest` that cover positions [begin, end).
  template <class F>
  void for_each(std::int64_t begin, std::int64_t end, std::int64_t longest, F&& f) const {
    auto [run, step] = length_.divide(begin);
    for (std::int64_t left = std::min(end, positions_) - begin; left > 0; ++run, step = 0) {
      const Offsets start = outer_(run);
      while (step < inner_.size && left > 0) {
        const std::int64_t count = std::min({inner_.size - step, left, longest});
        f(advanced(start, inner_.strides, step), count);
        step += count;
        left -= count;
      }
    }
  }

 private:
  Dim inner_;
  Divisor length_;
  Indexer<> outer_;
  std::int64_t positions_;
};

}  // namespace warpfuse::cpu
