#pragma once

#include <cstddef>

#include "warpfuse/view.hpp"

namespace warpfuse {

inline constexpr std::size_t kScratchAlignment = 16;

/// Lends scratch memory on a context's device for the length of one call.
class Allocator {
 public:
  virtual ~Allocator() = default;

  /// Aligned to kScratchAlignment, and may be dirty. Throws if there is no memory.
  virtual void* allocate(std::size_t bytes) = 0;

  /// Called in reverse order of allocation, once the work that uses the memory has been queued.
  /// On a GPU only later work on the same stream may reuse it.
  virtual void release(void* memory) noexcept = 0;
};

/// Serves scratch from one buffer of the caller's. A Description says how large it must be.
class Workspace final : public Allocator {
 public:
  Workspace(void* buffer, std::size_t bytes);

  void* allocate(std::size_t bytes) override;
  void release(void* memory) noexcept override;

 private:
  std::byte* next_;
  std::byte* end_;
};

/// Where and how a call runs.
struct Context {
  Device device{};
  /// A cudaStream_t. Null is the legacy default stream.
  void* stream = nullptr;
  /// If null, scratch comes from the heap, or from the stream's pool (cudaMallocAsync).
  Allocator* allocator = nullptr;
  /// Results described as 64-bit are given 32-bit arrays, for callers that have no wider types.
  bool narrow_results = false;
};

}  // namespace warpfuse
