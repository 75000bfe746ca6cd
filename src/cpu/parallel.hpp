#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "warpfuse/runtime.hpp"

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

/// The same for tasks of uneven length. Each thread makes one `Worker(arguments...)`, and calls it
/// with the next task, in rising order, whenever it is free. One that holds work back has
/// `run_last`.
template <class Worker, class... Arguments>
void parallel_workers(std::int64_t count, const Arguments&... arguments) {
  const std::int64_t workers = std::min<std::int64_t>(count, get_num_threads());
  alignas(64) std::atomic<std::int64_t> next = workers;
  parallel_for(workers, [&](std::int64_t task) {
    Worker worker(arguments...);
    for (; task < count; task = next.fetch_add(1, std::memory_order_relaxed)) worker(task);
    if constexpr (requires { worker.run_last(); }) worker.run_last();
  });
}

}  // namespace warpfuse::cpu
