#pragma once

#include <stdexcept>

namespace warpfuse {

/// Base of everything the library throws. The message names the operator and the argument.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A wrong shape, layout, device or value.
class ValueError : public Error {
 public:
  using Error::Error;
};

/// An axis that the array does not have.
class AxisError : public ValueError {
 public:
  using ValueError::ValueError;
};

/// A wrong dtype.
class TypeError : public Error {
 public:
  using Error::Error;
};

/// An index outside its array.
class IndexError : public Error {
 public:
  using Error::Error;
};

/// The GPU is missing, or it refused the work.
class DeviceError : public Error {
 public:
  using Error::Error;
};

}  // namespace warpfuse
