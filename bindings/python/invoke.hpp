// What Python can ask of an operator.
#pragma once

#include "core/operator.hpp"
#include "python/framework.hpp"

namespace warpfuse::python {

/// Runs the operator on the framework's stream, and returns `out`, its result, a tuple of several,
/// or None. Returns NotImplemented, having done nothing, if some array needs a stand-in.
nb::object invoke(const Operator& op, const Framework& framework, const nb::tuple& inputs,
                  const nb::tuple& options, nb::handle out);

/// From (dtype name, shape) for each input, to the same for each result and the bytes of scratch.
nb::tuple describe(const Operator& op, const nb::tuple& inputs, const nb::tuple& options,
                   bool out_given);

/// The fields of the MatmulPlan of a call with the operator "matmul"'s options. `out` may be null.
nb::tuple plan_matmul(const View& a, const View& b, const View* out, const nb::tuple& options);

/// Throws what `invoke` would for an option of the wrong type.
void check_option_types(const Operator& op, const nb::tuple& options);

}  // namespace warpfuse::python
