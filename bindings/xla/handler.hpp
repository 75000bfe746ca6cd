#pragma once

#include "warpfuse/view.hpp"

namespace warpfuse {

/// The XLA FFI handler that runs any operator on that type of device.
void* xla_handler(Device::Type type);

}  // namespace warpfuse
