// Builds error messages from values.
#pragma once

#include <ostream>
#include <sstream>
#include <string>

#include "warpfuse/view.hpp"

namespace warpfuse {

inline std::ostream& operator<<(std::ostream& stream, DType dtype) {
  return stream << name_of(dtype);
}

inline std::ostream& operator<<(std::ostream& stream, Device device) {
  return device.is_cuda() ? stream << "cuda:" << device.index : stream << "cpu";
}

/// As Python prints a tuple.
inline std::ostream& operator<<(std::ostream& stream, const Shape& shape) {
  stream << '(';
  for (int axis = 0; axis < shape.size(); ++axis) stream << (axis > 0 ? ", " : "") << shape[axis];
  return stream << (shape.size() == 1 ? ",)" : ")");
}

template <class... Parts>
std::string message(const Parts&... parts) {
  std::ostringstream stream;
  (stream << ... << parts);
  return stream.str();
}

}  // namespace warpfuse
