// What a softmax needs to know of some of a row's scores. The states of a row's pieces merge, in
// any grouping, into the row's.
#pragma once

#include <cmath>
#include <limits>
#include <type_traits>

#include "core/portability.hpp"

namespace warpfuse {

template <class T>
inline constexpr T kMinusInfinity = -std::numeric_limits<T>::infinity();
template <class T>
inline constexpr T kLowest = std::numeric_limits<T>::lowest();

inline constexpr float kLog2E = 1.4426950408889634F;

#ifdef __CUDACC__
/// Within 2 ulp. Results below the normal range become 0.
__device__ __forceinline__ float fast_exp2(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}
#endif

/// e^(score - peak). Subtracting first keeps scores near the type's limits from overflowing.
template <class T>
WARPFUSE_SHARED T exp_below(T score, T peak) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, float>) return fast_exp2((score - peak) * kLog2E);
#endif
  return std::exp(score - peak);
}

template <class T>
struct SoftmaxState {
  /// The largest score kept, NaN aside, and at least kLowest. It is -inf only if none was kept.
  T peak;
  /// Σ e^(score - base()). It is 0 if no score is above -inf, and NaN if one is NaN or +inf.
  T sum;

  static WARPFUSE_SHARED SoftmaxState of_nothing() { return {kMinusInfinity<T>, 0}; }

  [[nodiscard]] WARPFUSE_SHARED bool kept_nothing() const { return peak == kMinusInfinity<T>; }
  /// What exponentials are taken against. It is never -inf, which would make NaN of a masked score.
  [[nodiscard]] WARPFUSE_SHARED T base() const { return std::fmax(peak, kLowest<T>); }

  /// The same scores against a peak that is no lower.
  [[nodiscard]] WARPFUSE_SHARED SoftmaxState raised_to(T higher) const {
    return {higher, sum * exp_below(peak, SoftmaxState{higher, 0}.base())};
  }

  [[nodiscard]] WARPFUSE_SHARED SoftmaxState merged(SoftmaxState other) const {
    const T higher = std::fmax(peak, other.peak);
    return {higher, raised_to(higher).sum + other.raised_to(higher).sum};
  }

  /// Of a whole row: what turns exponentials against `piece_peak` into probabilities.
  [[nodiscard]] WARPFUSE_SHARED T normaliser(T piece_peak) const {
    if (sum == 0) return 0;
#ifdef __CUDA_ARCH__
    if constexpr (std::is_same_v<T, float>) return __fdividef(exp_below(piece_peak, base()), sum);
#endif
    return exp_below(piece_peak, base()) / sum;
  }
};

}  // namespace warpfuse
