// Widens and rounds dense runs of 16-bit floats, in place if need be.
#include "cpu/per_type.hpp"
#include "matmul/cpu/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "matmul/cpu/half_conversions.cpp"
#include <hwy/foreach_target.h>

#include "matmul/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace warpfuse::cpu::matmul::HWY_NAMESPACE {
namespace {

using S = Simd<float>;

template <class Stored>
void widen_run(const Stored* from, std::int64_t count, float* to) {
  std::int64_t i = 0;
  for (; i + S::kWidth <= count; i += S::kWidth) S::store(load_whole<S>(from + i), to + i);
  if (i == count) return;
  const FirstElements<S> rest(count - i);
  rest.store(rest.load(from + i), to + i);
}

template <class Stored>
void round_run(const float* from, std::int64_t count, Stored* to) {
  std::int64_t i = 0;
  for (; i + S::kWidth <= count; i += S::kWidth) store_rounded(S::load(from + i), S::kTag, to + i);
  if (i == count) return;
  std::array<Stored, S::kWidth> rest;
  store_rounded(FirstElements<S>(count - i).load(from + i), S::kTag, rest.data());
  std::memcpy(to + i, rest.data(), (count - i) * sizeof(Stored));
}

void widen(const Operand& from, std::int64_t count, float* to) {
  if (from.dtype == DType::f16) return widen_run(from.as<Half>(), count, to);
  widen_run(from.as<BFloat16>(), count, to);
}

void round(const float* from, std::int64_t count, const Operand& to) {
  if (to.dtype == DType::f16) return round_run(from, count, to.as<Half>());
  round_run(from, count, to.as<BFloat16>());
}

}  // namespace

HalfConversions half_table() { return {widen, round}; }

}  // namespace warpfuse::cpu::matmul::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warpfuse::cpu::matmul {
WARPFUSE_DISPATCH_TABLE(half_conversions, half_table)
}  // namespace warpfuse::cpu::matmul
#endif
