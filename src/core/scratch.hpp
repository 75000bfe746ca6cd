#pragma once

#include <cstddef>
#include <cstdint>

#include "core/integer_math.hpp"
#include "warpfuse/context.hpp"

namespace warpfuse {

/// Dirty memory on the context's device, until the end of the scope. Zero bytes cost nothing.
class Scratch {
 public:
  Scratch(const Context& context, std::int64_t bytes);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  template <class T = void>
  [[nodiscard]] T* as() const {
    return static_cast<T*>(memory_);
  }

 private:
  const Context& context_;
  void* memory_ = nullptr;
};

/// What one Scratch takes from a Workspace. A Description adds these up.
constexpr std::size_t workspace_bytes(std::int64_t bytes) {
  return round_up(bytes, kScratchAlignment);
}

}  // namespace warpfuse
