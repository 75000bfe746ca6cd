// Elements whose size is known only at run time, as unsigned integers.
#pragma once

#include <cstdint>

#include "core/raw_element.hpp"

namespace warpfuse::cuda {

__device__ __forceinline__ std::uint64_t load_bits(const void* data, std::int64_t offset,
                                                   int bytes) {
  std::uint64_t bits = 0;
  visit_unsigned(bytes, [&]<class T>(Tag<T>) { bits = static_cast<const T*>(data)[offset]; });
  return bits;
}

}  // namespace warpfuse::cuda
