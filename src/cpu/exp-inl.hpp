// The exponential of a vector of real floats.
//
// Included once for each Highway target, hence the toggled guard.
#if defined(WARPFUSE_CPU_EXP_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef WARPFUSE_CPU_EXP_INL
#undef WARPFUSE_CPU_EXP_INL
#else
#define WARPFUSE_CPU_EXP_INL
#endif

#include <array>
#include <limits>
#include <numbers>

#include "cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace warpfuse::cpu::HWY_NAMESPACE {

/// e^r for |r| ≤ ln(2)/2, as a polynomial with its highest coefficient first.
template <class T>
struct ExpConstants;

template <>
struct ExpConstants<float> {
  /// Fitted for the least relative error, which is 9.4e-8.
  static constexpr std::array kPolynomial{0.00829022937F, 0.0418983921F, 0.166676402F,
                                          0.499991447F,   0.999999702F,  1.0F};
};

template <>
struct ExpConstants<double> {
  /// Taylor's series, whose next term is below 5e-18.
  static constexpr auto kPolynomial = [] {
    std::array<double, 14> coefficients{};
    double factorial = 1;
    for (int power = 0; power < 14; factorial *= ++power) coefficients[13 - power] = 1 / factorial;
    return coefficients;
  }();
};

/// e^t for t ≤ 0. It is exactly 1 at 0, 0 where it would be subnormal, and NaN for NaN.
template <class D>
HWY_INLINE hn::Vec<D> exp_of_nonpositive(D d, hn::Vec<D> t) {
  using T = hn::TFromD<D>;
  using Limits = std::numeric_limits<T>;
  using Constants = ExpConstants<T>;
  constexpr int kMantissaBits = Limits::digits - 1;
  constexpr T kUnderflow = (Limits::min_exponent - 1) * std::numbers::ln2_v<T>;
  // Adding this rounds to an integer k, and leaves the exponent field of 2^k in the lowest bits.
  const auto shifter = hn::Set(d, T{1.5} / Limits::epsilon() + (Limits::max_exponent - 1));

  const auto shifted = hn::MulAdd(t, hn::Set(d, std::numbers::log2e_v<T>), shifter);
  const auto k = shifted - shifter;
  // Rounding ln(2) costs less than rounding t did, so one part of it is enough.
  const auto r = hn::NegMulAdd(k, hn::Set(d, std::numbers::ln2_v<T>), t);
  auto power = hn::Set(d, Constants::kPolynomial[0]);
  for (std::size_t i = 1; i < Constants::kPolynomial.size(); ++i) {
    power = hn::MulAdd(power, r, hn::Set(d, Constants::kPolynomial[i]));
  }
  const auto two_to_the_k =
      hn::BitCast(d, hn::ShiftLeft<kMantissaBits>(hn::BitCast(hn::RebindToUnsigned<D>(), shifted)));
  return hn::IfThenZeroElse(hn::Lt(t, hn::Set(d, kUnderflow)), power * two_to_the_k);
}

}  // namespace warpfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
