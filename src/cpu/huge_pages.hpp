#pragma once

#include <sys/mman.h>

#include <cstdint>

namespace warpfuse::cpu {

/// The huge pages that lie wholly inside some memory, so that using them takes no more of it.
struct HugePages {
  static constexpr std::int64_t kBytes = 2 << 20;

  /// The memory is at least one page long.
  HugePages(void* memory, std::int64_t bytes) {
    const std::int64_t skipped = -reinterpret_cast<std::uintptr_t>(memory) % kBytes;
    first = static_cast<char*>(memory) + skipped;
    count = (bytes - skipped) / kBytes;
  }

  /// A system that has none goes on with small pages.
  void ask_for() const { madvise(first, count * kBytes, MADV_HUGEPAGE); }

  char* first;
  std::int64_t count;
};

}  // namespace warpfuse::cpu
