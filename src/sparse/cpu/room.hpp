#pragma once

#include <array>
#include <cstddef>

#include "core/scratch.hpp"
#include "cpu/cache.hpp"
#include "cpu/huge_pages.hpp"

namespace warpfuse::cpu::sparse {

/// Scratch that lies on the stack if it is small, so that a tiny call allocates nothing.
class Room {
 public:
  static constexpr std::int64_t kOnStack = 8 << 10;

  Room(const Context& context, std::int64_t bytes)
      : scratch_(context, bytes > kOnStack ? bytes : 0) {
    // Large scratch is fresh and is visited at random, so small pages fault and miss the TLB.
    if (bytes >= 2 * HugePages::kBytes && context.allocator == nullptr) {
      HugePages(scratch_.as(), bytes).ask_for();
    }
  }

  static std::size_t needed(std::int64_t bytes) {
    return bytes > kOnStack ? workspace_bytes(bytes) : 0;
  }

  template <class T>
  [[nodiscard]] T* as(std::int64_t byte_offset = 0) {
    auto* memory = scratch_.as<std::byte>();
    return reinterpret_cast<T*>((memory != nullptr ? memory : on_stack_.data()) + byte_offset);
  }

 private:
  Scratch scratch_;
  alignas(kCacheLine) std::array<std::byte, kOnStack> on_stack_;
};

}  // namespace warpfuse::cpu::sparse
