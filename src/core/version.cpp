#include "warpfuse/runtime.hpp"

namespace warpfuse {

std::string_view version() { return WARPFUSE_VERSION; }

}  // namespace warpfuse
