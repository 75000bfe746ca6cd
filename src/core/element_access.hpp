// Reads and writes of single elements.
#pragma once

#include <cstdint>
#include <cstring>

#include "core/element.hpp"
#include "core/operand.hpp"

namespace warpfuse {

/// N adjacent elements that move in one access, so they must be aligned to their joint size.
template <class Stored, int N>
struct alignas(sizeof(Stored) * N) Pack {
  Stored elements[N];
};

template <class Stored>
WARPFUSE_SHARED Stored load(const Stored* address) {
#ifdef __CUDA_ARCH__
  const Pack<Stored, 1> pack = *reinterpret_cast<const Pack<Stored, 1>*>(address);
  return pack.elements[0];
#else
  Stored
      value;  // copied as bytes: a complex number moved as one integer is aligned only to its parts
  std::memcpy(&value, static_cast<const void*>(address), sizeof value);
  return value;
#endif
}

template <class Stored>
WARPFUSE_SHARED void store(Stored* address, Stored value) {
#ifdef __CUDA_ARCH__
  *reinterpret_cast<Pack<Stored, 1>*>(address) = {{value}};
#else
  std::memcpy(static_cast<void*>(address), &value, sizeof value);
#endif
}

/// Rounds `value` to the operand's dtype, whichever that is.
template <class T>
WARPFUSE_SHARED void store_element(const Operand& out, std::int64_t offset, T value) {
  value = out.apply_signs(value);
  visit_stored(out.dtype, [&]<class Stored>(Tag<Stored>) {
    if constexpr (kWritableAs<T, Stored>) store(out.as<Stored>() + offset, convert<Stored>(value));
  });
}

}  // namespace warpfuse
