#include "python/options.hpp"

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
  const double real = PyFloat_AsDouble(value.ptr());
  if (PyComplex_Check(value.ptr()) || (real == -1 && PyErr_Occurred() != nullptr))
    refuse(value, argument, expected);
  return real;
}

Scalar parse_scalar(nb::handle value, const Argument& argument) {
  if (PyComplex_Check(value.ptr())) {
    return std::complex<double>(PyComplex_RealAsDouble(value.ptr()),
                                PyComplex_ImagAsDouble(value.ptr()));
  }
  if (PyLong_Check(value.ptr())) {
    int overflow = 0;
    const std::int64_t integer = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
    if (overflow == 0) return integer;
  }
  return parse_real(value, argument, "a number or an array");
}

Axes parse_axes(nb::handle value, const Argument& argument) {
  constexpr const char* kExpected = "an integer, a tuple of integers or None";
  if (value.is_none()) return Axes::all();
  if (!PyTuple_Check(value.ptr()) && !PyList_Check(value.ptr()))
    return parse_integer(value, argument, kExpected);
  if (nb::len(value) > kMaxRank) {
    argument.checks.fail(argument.name, " lists ", nb::len(value), " axes; the limit is ",
                         kMaxRank);
  }
  Axes::List list;
  for (const nb::handle axis : value) list.push_back(parse_integer(axis, argument, kExpected));
  return Axes(list);
}

}  // namespace

OptionValue parse_option(nb::handle value, OptionType type, const Argument& argument) {
  switch (type) {
    case OptionType::flag:
      return static_cast<bool>(nb::bool_(value));
    case OptionType::integer:
      return parse_integer(value, argument, "an integer");
    case OptionType::real:
      return parse_real(value, argument, "a real number");
    case OptionType::scalar:
      return parse_scalar(value, argument);
    case OptionType::axis:
      return value.is_none() ? std::nullopt
                             : std::optional(parse_integer(value, argument, "an integer or None"));
    case OptionType::axes:
      return parse_axes(value, argument);
    case OptionType::dtype:
      return value.is_none() ? std::nullopt : std::optional(to_dtype(value, argument));
  }
  return {};
}

}  // namespace warpfuse::python
