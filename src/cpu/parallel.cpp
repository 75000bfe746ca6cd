// OpenMP, because PyTorch uses it too: one pool of threads then serves both, where two pools would
// spin against each other.
#include "cpu/parallel.hpp"

#include <cfenv>

namespace warpfuse {

void cpu::run_tasks(std::int64_t count, void (*run)(const void*, std::int64_t), const void* body) {
  const int threads = count > 1 ? get_num_threads() : 1;
  if (threads == 1) {
    for (std::int64_t task = 0; task < count; ++task) run(body, task);
    return;
  }
  // Workers take on the caller's rounding and flush-to-zero modes, or the bits would depend on who
  // ran which task.
  femode_t callers_mode;
  fegetmode(&callers_mode);
  // The team keeps its size even for few tasks: libgomp ends the threads that a smaller team omits.
#pragma omp parallel num_threads(threads)
  {
    femode_t own_mode;
    fegetmode(&own_mode);
    fesetmode(&callers_mode);
#pragma omp for schedule(static) nowait
    for (std::int64_t task = 0; task < count; ++task) run(body, task);
    fesetmode(&own_mode);
  }
}

}  // namespace warpfuse
