// Elements whose size is known only at run time, as unsigned integers.
#pragma once

#include <cstdint>

#include "core/element.hpp"

namespace warpfuse::cuda {

template <class F>
__device__ __forceinline__ void visit_unsigned(int bytes, const F& f) {
  if (bytes == 1) return f(Tag<std::uint8_t>{});
  if (bytes == 2) return f(Tag<std::uint16_t>{});
  if (bytes == 4) return f(Tag<std::uint32_t>{});
  f(Tag<std::uint64_t>{});
}

__device__ __forceinline__ std::uint64_t load_bits(const void* data, std::int64_t offset,
                                                   int bytes) {
  std::uint64_t bits = 0;
  visit_unsigned(bytes, [&]<class T>(Tag<T>) { bits = static_cast<const T*>(data)[offset]; });
  return bits;
}

}  // namespace warpfuse::cuda
