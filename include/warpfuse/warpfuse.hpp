// The whole public API.
#pragma once

#include "warpfuse/error.hpp"
#include "warpfuse/runtime.hpp"
#include "warpfuse/vector.hpp"
