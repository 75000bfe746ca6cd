// How the Sparse problems share out their work.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "core/integer_math.hpp"
#include "cpu/parallel.hpp"
#include "sparse/problems.hpp"

namespace warpfuse::cpu::sparse {

using namespace sparse_family;

/// A task gets at least this many of the cheapest steps, such as a vector product's entries.
inline constexpr std::int64_t kTaskSteps = 16 << 10;
/// Enough to keep any machine's threads level. It bounds the scratch that tasks have each.
inline constexpr std::int64_t kMostTasks = 512;

/// Cuts [0, total) into at most `most` equal parts, of at least `shortest` if there are several.
class Parts {
 public:
  Parts(std::int64_t total, std::int64_t shortest, std::int64_t most = kMostTasks)
      : total_(total),
        count_(clamped(total / std::max<std::int64_t>(shortest, 1), 1, most)),
        length_(ceil_div(total, count_)) {}

  [[nodiscard]] std::int64_t count() const { return count_; }
  [[nodiscard]] std::int64_t begin(std::int64_t part) const {
    return std::min(part * length_, total_);
  }
  [[nodiscard]] std::int64_t end(std::int64_t part) const { return begin(part + 1); }

 private:
  std::int64_t total_;
  std::int64_t count_;
  std::int64_t length_;
};

/// Calls `body(job)` for `count` jobs of about `steps` each. A free thread takes the next few.
template <class Body>
void for_each_job(std::int64_t count, std::int64_t steps, const Body& body) {
  const Parts tasks(count, ceil_div(kTaskSteps, std::max<std::int64_t>(steps, 1)), 8 * kMostTasks);
  const auto run_task = [&](std::int64_t task) {
    for (std::int64_t job = tasks.begin(task); job < tasks.end(task); ++job) body(job);
  };
  if (tasks.count() == 1) return run_task(0);
  parallel_workers<decltype(run_task)>(tasks.count(), run_task);
}

/// Calls `body(begin, end)` for parts of [0, total).
template <class Body>
void for_each_part(std::int64_t total, std::int64_t shortest, const Body& body) {
  const Parts parts(total, shortest);
  for_each_job(parts.count(), kTaskSteps,
               [&](std::int64_t part) { body(parts.begin(part), parts.end(part)); });
}

}  // namespace warpfuse::cpu::sparse
