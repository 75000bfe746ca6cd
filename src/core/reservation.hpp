#pragma once

#include <cstddef>
#include <cstdint>

#include "core/scratch.hpp"

namespace warpfuse {

/// Takes the scratch of several steps before the first writes, so that a lack of memory changes
/// none of the caller's arrays. With zero bytes, the steps allocate as usual.
class Reservation {
 public:
  Reservation(const Context& context, std::size_t bytes)
      : scratch_(context, static_cast<std::int64_t>(bytes)),
        workspace_(scratch_.as(), bytes),
        context_(context) {
    if (bytes > 0) context_.allocator = &workspace_;
  }

  /// For the steps to run in.
  [[nodiscard]] const Context& context() const { return context_; }

 private:
  Scratch scratch_;
  Workspace workspace_;
  Context context_;
};

}  // namespace warpfuse
