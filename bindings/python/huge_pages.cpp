// glibc maps each large array afresh, and faulting that in by small pages takes several times as
// long as filling it.
#include "python/huge_pages.hpp"

#include <sys/mman.h>

#include <cstdint>

#include "cpu/parallel.hpp"

namespace warpfuse::python {

void map_in_huge_pages(const View& fresh, bool ask) {
  constexpr std::int64_t kLeastMappedAfresh = 32 << 20;
  constexpr std::int64_t kHugePage = 2 << 20;
  if (fresh.device.is_cuda()) return;
  const std::int64_t bytes = fresh.size() * itemsize(fresh.dtype);
  if (bytes < kLeastMappedAfresh) return;

  // Only pages wholly inside the array, so that it takes no more memory.
  const std::int64_t skipped = -reinterpret_cast<std::uintptr_t>(fresh.data) % kHugePage;
  char* first = static_cast<char*>(fresh.data) + skipped;
  const std::int64_t pages = (bytes - skipped) / kHugePage;
  if (ask) madvise(first, pages * kHugePage, MADV_HUGEPAGE);
  // Threads of a kernel that fault on the same page would each clear one.
  cpu::parallel_for(pages, [first](std::int64_t page) { first[page * kHugePage] = 0; });
}

}  // namespace warpfuse::python
