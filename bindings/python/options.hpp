#pragma once

#include "core/operator.hpp"
#include "python/framework.hpp"

namespace warpfuse::python {

/// Reads one of an operator's options from the Python value that the user gave.
OptionValue parse_option(nb::handle value, const Operator& op, const OptionSpec& spec,
                         const Checks& checks);

}  // namespace warpfuse::python
