// glibc maps each large array afresh, and faulting that in by small pages takes several times as
// long as filling it.
#include "python/huge_pages.hpp"

#include <cstdint>

#include "cpu/huge_pages.hpp"
#include "cpu/parallel.hpp"

namespace warpfuse::python {

void map_in_huge_pages(const View& fresh, bool ask) {
  constexpr std::int64_t kLeastMappedAfresh = 32 << 20;
  if (fresh.device.is_cuda()) return;
  const std::int64_t bytes = fresh.size() * itemsize(fresh.dtype);
  if (bytes < kLeastMappedAfresh) return;

  const cpu::HugePages pages(fresh.data, bytes);
  if (ask) pages.ask_for();
  // Threads of a kernel that fault on the same page would each clear one.
  cpu::parallel_for(pages.count,
                    [&](std::int64_t page) { pages.first[page * cpu::HugePages::kBytes] = 0; });
}

}  // namespace warpfuse::python
