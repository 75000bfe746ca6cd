#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "core/integer_math.hpp"
#include "cpu/cache.hpp"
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

/// Calls `body(begin, end)` for tasks of `length` that cover [0, total). The last may be shorter.
template <class Body>
void parallel_ranges(std::int64_t total, std::int64_t length, const Body& body) {
  parallel_for(ceil_div(total, length), [&](std::int64_t task) {
    body(task * length, std::min((task + 1) * length, total));
  });
}

/// `parallel_for` for tasks of uneven length. Each thread makes one `Worker(arguments...)`, and
/// calls it with the next task, in rising order, whenever it is free. One that holds work back has
/// `run_last`.
template <class Worker, class... Arguments>
void parallel_workers(std::int64_t count, const Arguments&... arguments) {
  const std::int64_t workers = std::min<std::int64_t>(count, get_num_threads());
  alignas(kCacheLine) std::atomic<std::int64_t> next = workers;
  parallel_for(workers, [&](std::int64_t task) {
    Worker worker(arguments...);
    for (; task < count; task = next.fetch_add(1, std::memory_order_relaxed)) worker(task);
    if constexpr (requires { worker.run_last(); }) worker.run_last();
  });
}

}  // namespace warpfuse::cpu
