#include "python/options.hpp"

#include <nanobind/stl/string_view.h>

#include <algorithm>

namespace warpfuse::python {
namespace {

[[noreturn]] void refuse(nb::handle value, const Argument& argument, const char* expected) {
  PyErr_Clear();
  argument.checks.fail<TypeError>(argument.name, " is a ", type_name_of(value), "; expected ",
                                  expected);
}

std::int64_t parse_integer(nb::handle value, const Argument& argument, const char* expected) {
  int overflow = 0;
  const std::int64_t integer = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  if (PyBool_Check(value.ptr()) || (integer == -1 && PyErr_Occurred() != nullptr))
    refuse(value, argument, expected);
  if (overflow != 0)
    argument.checks.fail(argument.name, " does not fit in 64 bits; expected an integer that does");
  return integer;
}

double parse_real(nb::handle value, const Argument& argument, const char* expected) {
  if (PyFloat_CheckExact(value.ptr())) return PyFloat_AsDouble(value.ptr());
  if (!PyLong_Check(value.ptr()) && nb::getattr(value, "requires_grad", nb::none()).is(Py_True)) {
    argument.checks.fail<TypeError>(argument.name,
                                    " requires a gradient, but would get none; expected a number");
  }
  const double real = PyFloat_AsDouble(value.ptr());
  if (PyComplex_Check(value.ptr()) || (real == -1 && PyErr_Occurred() != nullptr))
    refuse(value, argument, expected);
  return real;
}

Scalar parse_scalar(nb::handle value, const Operator& op, const Argument& argument) {
  if (PyComplex_Check(value.ptr())) {
    return std::complex<double>(PyComplex_RealAsDouble(value.ptr()),
                                PyComplex_ImagAsDouble(value.ptr()));
  }
  if (PyLong_Check(value.ptr())) {
    int overflow = 0;
    const std::int64_t integer = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
    if (overflow == 0) return integer;
  }
  const bool also_an_input =
      std::ranges::find(op.inputs, argument.name, &InputSpec::name) != op.inputs.end();
  return parse_real(value, argument, also_an_input ? "a number or an array" : "a number");
}

bool is_sequence(nb::handle value) {
  return PyTuple_Check(value.ptr()) || PyList_Check(value.ptr());
}

/// One integer for each axis of something.
Shape parse_integers(nb::handle sequence, const Argument& argument, const char* expected) {
  if (nb::len(sequence) > kMaxRank) {
    argument.checks.fail(argument.name, " lists ", nb::len(sequence), " axes; the limit is ",
                         kMaxRank);
  }
  Shape integers;
  for (const nb::handle item : sequence)
    integers.push_back(parse_integer(item, argument, expected));
  return integers;
}

Axes parse_axes(nb::handle value, const Argument& argument) {
  constexpr const char* kExpected = "an integer, a tuple of integers or None";
  if (value.is_none()) return Axes::all();
  if (!is_sequence(value)) return parse_integer(value, argument, kExpected);
  return Axes(parse_integers(value, argument, kExpected));
}

std::optional<Shape> parse_shape(nb::handle value, const Argument& argument) {
  constexpr const char* kExpected = "a shape: a tuple of integers";
  if (value.is_none()) return std::nullopt;
  if (!is_sequence(value)) refuse(value, argument, kExpected);
  return parse_integers(value, argument, kExpected);
}

/// The text lives as long as `value`.
std::string_view parse_text(nb::handle value, const Argument& argument) {
  std::string_view text;
  if (!nb::try_cast(value, text)) refuse(value, argument, "a string");
  return text;
}

}  // namespace

OptionValue parse_option(nb::handle value, const Operator& op, const OptionSpec& spec,
                         const Checks& checks) {
  const Argument argument{checks, spec.name};
  switch (spec.type) {
    case OptionType::flag:
      return static_cast<bool>(nb::bool_(value));
    case OptionType::integer:
      return parse_integer(value, argument, "an integer");
    case OptionType::real:
      return parse_real(value, argument, "a real number");
    case OptionType::optional_real:
      return value.is_none() ? std::nullopt
                             : std::optional(parse_real(value, argument, "a real number or None"));
    case OptionType::scalar:
      return parse_scalar(value, op, argument);
    case OptionType::axis:
      return value.is_none() ? std::nullopt
                             : std::optional(parse_integer(value, argument, "an integer or None"));
    case OptionType::axes:
      return parse_axes(value, argument);
    case OptionType::dtype:
      return value.is_none() ? std::nullopt : std::optional(to_dtype(value, argument));
    case OptionType::shape:
      return parse_shape(value, argument);
    case OptionType::text:
      return parse_text(value, argument);
  }
  return {};
}

}  // namespace warpfuse::python
