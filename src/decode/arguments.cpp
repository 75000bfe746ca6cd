#include "decode/arguments.hpp"

#include <limits>

namespace warpfuse::decode {

void check_positive(const Checks& checks, std::string_view name, double value) {
  checks.finite(name, value, DType::f32);
  if (value < std::numeric_limits<float>::min()) {
    checks.fail(name, " is ", value, "; expected a number that is positive in ", DType::f32);
  }
}

void check_limits(const Checks& checks, std::int64_t queries, std::int64_t dim,
                  std::int64_t capacity) {
  if (dim < 1 || dim > kMaxDecodeHeadSize) {
    checks.fail("the head size is ", dim, "; expected 1 to ", kMaxDecodeHeadSize);
  }
  if (queries > 1 << kMaxCountLog2) {
    checks.fail("there are ", queries, " queries; the limit is 2^", kMaxCountLog2);
  }
  if (capacity > 1 << kMaxCountLog2) {
    checks.fail("a row of the cache has ", capacity, " slots; the limit is 2^", kMaxCountLog2);
  }
}

Cache plain_cache(const View& view) {
  const Array<4> values = array_of<4>(&view);
  return {values, values.strides[3] * (16 / itemsize(view.dtype))};
}

}  // namespace warpfuse::decode
