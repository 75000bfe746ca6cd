#include <hwy/targets.h>

#include "warpfuse/runtime.hpp"

namespace warpfuse {

std::string_view simd_target() {
  // Highway numbers its best target lowest, and dispatches to the best one that was compiled.
  const std::int64_t usable = hwy::SupportedTargets() & HWY_TARGETS;
  return hwy::TargetName(usable & -usable);
}

}  // namespace warpfuse
