// Inner products of chosen rows.
#include <algorithm>

#include "cpu/cache.hpp"
#include "sparse/cpu/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "sparse/cpu/dot_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace warpfuse::cpu::sparse::HWY_NAMESPACE {
namespace {

using namespace cpu::HWY_NAMESPACE;

/// Takes the widest vectors that `depth` fills.
template <class T, class D = hn::ScalableTag<Real<T>>>
void dots(ChosenRows<T> u, ChosenRows<T> v, bool conjugate_u, std::int64_t count,
          std::int64_t depth, T* out) {
  using S = Simd<T, D>;
  if constexpr (S::kWidth > 1) {
    if (depth < S::kWidth) return dots<T, hn::Half<D>>(u, v, conjugate_u, count, depth, out);
  }
  if (depth == 1) {
    for (std::int64_t i = 0; i < count; ++i)
      out[i] = (conjugate_u ? conjugate(*u[i]) : *u[i]) * *v[i];
    return;
  }
  constexpr std::int64_t kLine = kCacheLine / sizeof(T);
  constexpr std::int64_t kAhead = 8;
  const auto signs = S::cross_signs(conjugate_u);
  // The last vector ends with the row, and leaves out what the one before it has.
  const std::int64_t last = depth - S::kWidth;
  const auto repeated = hn::FirstN(S::kTag, (-depth & (S::kWidth - 1)) * S::kParts);
  for (std::int64_t i = 0; i < count; ++i) {
    const T* a = u[i];
    const T* b = v[i];
    const T* upcoming = v[std::min(i + kAhead, count - 1)];
    for (std::int64_t k = 0; k < depth; k += kLine) __builtin_prefetch(upcoming + k);
    __builtin_prefetch(upcoming + depth - 1);
    const auto product = [&](std::int64_t k) {
      return S::multiply(S::load(a + k), S::load(b + k), signs);
    };
    auto sum = hn::IfThenZeroElse(repeated, product(last));
    std::int64_t k = 0;
    for (; k + S::kWidth < last; k += 2 * S::kWidth) sum += product(k) + product(k + S::kWidth);
    if (k < last) sum += product(k);
    out[i] = S::total(sum);
  }
}

}  // namespace

PerInexact<Dots> dot_table() {
  return {dots<float>, dots<double>, dots<Complex<float>>, dots<Complex<double>>};
}

}  // namespace warpfuse::cpu::sparse::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warpfuse::cpu::sparse {
WARPFUSE_DISPATCH_TABLE(dot_kernels, dot_table)
}  // namespace warpfuse::cpu::sparse
#endif
