// A line of problems.py's output.
#pragma once

#include <array>
#include <sstream>
#include <string>

#include "matmul/product.hpp"

namespace warpfuse::matmul_family {

struct Problem {
  explicit Problem(const std::string& line) {
    std::istringstream words(line);
    std::string dtype;
    std::string precision;
    words >> dtype >> precision >> options.beta.re;
    options.precision = precision == "tf32" ? Precision::tf32 : Precision::exact;
    for (int i = 0; i < 3; ++i) {
      int rank = 0;
      words >> offsets[i] >> views[i].conjugate >> rank;
      views[i].dtype = dtype_named(dtype).value();
      for (std::int64_t size = 0, stride = 0; rank-- > 0 && words >> size >> stride;) {
        views[i].shape.push_back(size);
        views[i].strides.push_back(stride);
      }
    }
  }

  /// Of the buffer that holds a, b or out.
  [[nodiscard]] std::int64_t bytes(int i) const {
    std::int64_t elements = offsets[i] + 1;
    for (int axis = 0; axis < views[i].rank(); ++axis) {
      elements += (views[i].shape[axis] - 1) * views[i].strides[axis];
    }
    return elements * itemsize(views[i].dtype);
  }

  [[nodiscard]] Product in(const std::array<char*, 3>& buffers) const {
    std::array<View, 3> placed = views;
    for (int i = 0; i < 3; ++i) placed[i].data = buffers[i] + offsets[i] * itemsize(views[i].dtype);
    return make_product(placed[0], placed[1], placed[2], options);
  }

  std::array<View, 3> views;  ///< a, b and out
  std::array<std::int64_t, 3> offsets{};
  MatmulOptions options;
};

}  // namespace warpfuse::matmul_family
