// Running sums over dense blocks.
#include <algorithm>

#include "vector/cpu/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "vector/cpu/scan_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace warpfuse::cpu::HWY_NAMESPACE {

/// 128 bits only: shifting lanes across wider vectors costs more than it gains.
template <class T>
using Narrow = Simd<T, hn::Full128<Real<T>>>;

template <class T, class Vec>
HWY_INLINE Vec scan_vector(Vec v) {
  using S = Narrow<T>;
  if constexpr (S::kWidth >= 2) v = v + hn::ShiftLeftLanes<S::kParts>(S::kTag, v);
  if constexpr (S::kWidth >= 4) v = v + hn::ShiftLeftLanes<2>(S::kTag, v);
  return v;
}

template <class T, class Vec>
HWY_INLINE Vec splat_last(Vec v) {
  using S = Narrow<T>;
  if constexpr (!kIsComplex<T>) {
    return hn::Broadcast<S::kWidth - 1>(v);
  } else if constexpr (S::kWidth == 2) {
    return hn::ConcatUpperUpper(S::kTag, v, v);
  } else {
    return v;
  }
}

/// Sums run in T for only 16 vectors, each time from zero; the wide carry joins those stretches.
template <class T>
void along(const T* x, int count, Accumulator<T>& carry_in_out, T* out) {
  Accumulator<T> carry = carry_in_out;
  int i = 0;
  if constexpr (!std::is_integral_v<T>) {
    using S = Narrow<T>;
    const int whole = count - count % S::kWidth;
    while (i < whole) {
      const auto base = S::splat(convert<T>(carry.total()));
      auto running = S::zero();
      for (const int end = std::min(whole, i + 16 * S::kWidth); i < end; i += S::kWidth) {
        const auto local = scan_vector<T>(S::load(x + i));
        S::store(base + (running + local), out + i);
        running = running + splat_last<T>(local);
      }
      carry.add(S::first(running));
    }
  }
  for (; i < count; ++i) {
    carry.add(x[i]);
    out[i] = convert<T>(carry.total());
  }
  carry_in_out = carry;
}

template <class T>
void across(const T* x, int count, Accumulator<T>* HWY_RESTRICT carries, T* out) {
  for (int i = 0; i < count; ++i) carries[i].add(x[i]);
  if (out == nullptr) return;
  for (int i = 0; i < count; ++i) out[i] = convert<T>(carries[i].total());
}

PerType<ScanKernels> scan_table() {
  return make_table<ScanKernels>([]<class T>(Tag<T>) {
    return ScanKernels<T>{along<T>, across<T>};
  });
}

}  // namespace warpfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warpfuse::cpu {

HWY_EXPORT(scan_table);

const PerType<ScanKernels>& scan_kernels() {
  static const PerType<ScanKernels> table = HWY_DYNAMIC_DISPATCH(scan_table)();
  return table;
}

}  // namespace warpfuse::cpu
#endif
