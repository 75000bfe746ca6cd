#pragma once

#include <cstdint>

namespace warpfuse::cpu {

/// About how much input makes a task worth another thread's time.
inline constexpr std::int64_t kTaskBytes = 64 << 10;

void run_tasks(std::int64_t count, void (*run)(const void* body, std::int64_t task),
               const void* body);

/// Calls `body(task)` for each task in [0, count), on several threads. The body must not throw.
///
/// Callers cut their sums by shape alone, never by the thread count: that is what makes results
/// repeatable to the bit.
template <class Body>
void parallel_for(std::int64_t count, const Body& body) {
  run_tasks(
      count,
      [](const void* erased, std::int64_t task) { (*static_cast<const Body*>(erased))(task); },
      &body);
}

}  // namespace warpfuse::cpu
