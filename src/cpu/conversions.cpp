// Plain loops, compiled once for each SIMD target so that the compiler can vectorise them.
#include "cpu/conversions.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/conversions.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace warpfuse::cpu::HWY_NAMESPACE {

template <class From, class To>
void convert_run(const From* HWY_RESTRICT from, std::int64_t from_stride, To* HWY_RESTRICT to,
                 std::int64_t to_stride, std::int64_t count, const Operand signs) {
  const bool plain = !signs.conjugate && !signs.negated;
  if (plain && from_stride == 1 && to_stride == 1) {
    for (std::int64_t i = 0; i < count; ++i) to[i] = convert<To>(from[i]);
  } else if (plain) {
    for (std::int64_t i = 0; i < count; ++i) to[i * to_stride] = convert<To>(from[i * from_stride]);
  } else {
    for (std::int64_t i = 0; i < count; ++i) {
      to[i * to_stride] =
          convert<To>(signs.apply_signs(convert<Computed<From>>(from[i * from_stride])));
    }
  }
}

template <class T>
void read(const Operand& from, std::int64_t offset, std::int64_t stride, std::int64_t count,
          T* to) {
  const bool repeats = stride == 0 && count > 1;
  visit_stored(from.dtype, [&]<class Stored>(Tag<Stored>) {
    if constexpr (kReadableAs<Stored, T>)
      convert_run(from.as<Stored>() + offset, stride, to, 1, repeats ? 1 : count, from);
  });
  if (!repeats) return;
  const T value = to[0];
  for (std::int64_t i = 0; i < count; ++i) to[i] = value;
}

template <class T>
void write(const T* from, std::int64_t count, const Operand& to, std::int64_t offset,
           std::int64_t stride) {
  visit_stored(to.dtype, [&]<class Stored>(Tag<Stored>) {
    if constexpr (kWritableAs<T, Stored>)
      convert_run(from, 1, to.as<Stored>() + offset, stride, count, to);
  });
}

PerType<Conversions> conversion_table() {
  return make_table<Conversions>([]<class T>(Tag<T>) { return Conversions<T>{read<T>, write<T>}; });
}

}  // namespace warpfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warpfuse::cpu {
WARPFUSE_DISPATCH_TABLE(conversions, conversion_table)
}  // namespace warpfuse::cpu
#endif
