#include "core/scratch.hpp"

#include <new>

#include "cuda/device.hpp"

namespace warpfuse {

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
