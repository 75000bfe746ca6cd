// Moves runs of elements between an array of any dtype, stride and lazy sign, and dense memory of a
// type that kernels compute in.
#pragma once

#include "core/operand.hpp"
#include "cpu/per_type.hpp"

namespace warpfuse::cpu {

template <class T>
struct Conversions {
  void (*read)(const Operand& from, std::int64_t offset, std::int64_t stride, std::int64_t count,
               T* to);
  void (*write)(const T* from, std::int64_t count, const Operand& to, std::int64_t offset,
                std::int64_t stride);
};

const PerType<Conversions>& conversions();

template <class T>
const Conversions<T>& conversions_of() {
  return std::get<Conversions<T>>(conversions());
}

}  // namespace warpfuse::cpu
