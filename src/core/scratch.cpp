#include "core/scratch.hpp"

#include <new>
#include <utility>

#include "core/message.hpp"
#include "cuda/device.hpp"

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

Scratch::Scratch(const Context& context, std::int64_t bytes) : context_(context) {
  if (bytes == 0) return;
  if (context.allocator != nullptr) {
    memory_ = context.allocator->allocate(bytes);
  } else if (context.device.is_cuda()) {
    memory_ = cuda::allocate_on_stream(context, bytes);
  } else {
    memory_ = ::operator new (bytes, std::align_val_t{kScratchAlignment});
  }
}

Scratch::~Scratch() {
  if (memory_ == nullptr) return;
  if (context_.allocator != nullptr) {
    context_.allocator->release(memory_);
  } else if (context_.device.is_cuda()) {
    cuda::release_on_stream(context_, memory_);
  } else {
    ::operator delete (memory_, std::align_val_t{kScratchAlignment});
  }
}

}  // namespace warpfuse
