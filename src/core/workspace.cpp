#include <cstdint>
#include <utility>

#include "core/message.hpp"
#include "core/scratch.hpp"
#include "warpfuse/context.hpp"

namespace warpfuse {

Workspace::Workspace(void* buffer, std::size_t bytes)
    : next_(static_cast<std::byte*>(buffer)), end_(next_ + bytes) {
  if (bytes > 0 && reinterpret_cast<std::uintptr_t>(buffer) % kScratchAlignment != 0) {
    throw ValueError(message("Workspace: buffer starts at ", buffer, "; expected it aligned to ",
                             kScratchAlignment, " bytes"));
  }
}

void* Workspace::allocate(std::size_t bytes) {
  const std::size_t taken = workspace_bytes(static_cast<std::int64_t>(bytes));
  if (taken > static_cast<std::size_t>(end_ - next_)) {
    throw ValueError(message("Workspace: ", end_ - next_, " bytes are left but ", taken,
                             " are needed; size it by the call's Description"));
  }
  return std::exchange(next_, next_ + taken);
}

void Workspace::release(void* memory) noexcept { next_ = static_cast<std::byte*>(memory); }

}  // namespace warpfuse
