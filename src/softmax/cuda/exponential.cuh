#pragma once

#include <numbers>

namespace warpfuse::cuda {

/// e^x to about an ulp, for x ≤ 0 or NaN. CUDA's own has a branch for extreme arguments, which
/// keeps a thread from overlapping several.
__device__ __forceinline__ double exp_of_negative(double x) {
  constexpr double kUnderflow = -746;
  /// Adding it leaves the nearest integer in the low word.
  constexpr double kRounder = 0x1.8p52;
  constexpr double kLn2Rest = 0x1.abc9e3b39803fp-56;
  constexpr int kDegree = 13;

  x = x < kUnderflow ? kUnderflow : x;
  const double rounded = fma(x, std::numbers::log2e, kRounder);
  const double doublings = rounded - kRounder;
  const double rest = fma(doublings, -kLn2Rest, fma(doublings, -std::numbers::ln2, x));

  // Taylor's series times kDegree!, whose coefficients are exact. Its last step divides by that.
  double coefficient = 1;
  double series = 1;
#pragma unroll
  for (int power = kDegree; power > 2; --power) series = fma(series, rest, coefficient *= power);
  series = fma(fma(series * (0.5 / coefficient), rest, 1), rest, 1);

  // The power of two comes in two steps, so that a subnormal result rounds once.
  return series * __hiloint2double((__double2loint(rounded) + 1023 + 64) << 20, 0) * 0x1p-64;
}

}  // namespace warpfuse::cuda
