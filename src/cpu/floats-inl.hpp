// Vectors of real floats: moving them from and to any stored float, and their exponential.
//
// Included once for each Highway target, hence the toggled guard.
#if defined(WARPFUSE_CPU_FLOATS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef WARPFUSE_CPU_FLOATS_INL
#undef WARPFUSE_CPU_FLOATS_INL
#else
#define WARPFUSE_CPU_FLOATS_INL
#endif

#include <array>
#include <cstdint>
#include <limits>
#include <numbers>

#include "core/element.hpp"
#include "cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace warpfuse::cpu::HWY_NAMESPACE {

/// Elsewhere Highway emulates f16, without infinities, NaN or rounding to nearest.
inline constexpr bool kConvertsHalves =
    HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2);

template <class D, class Stored>
HWY_INLINE hn::Vec<D> load_widened(D d, const Stored* from) {
  if constexpr (std::is_same_v<Stored, hn::TFromD<D>>) {
    return hn::LoadU(d, from);
  } else if constexpr (std::is_same_v<Stored, float>) {
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<float, D>(), from));
  } else if constexpr (std::is_same_v<Stored, BFloat16>) {
    const auto bits = hn::LoadU(hn::Rebind<std::uint16_t, D>(), &from->bits);
    return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<D>(), bits)));
  } else if constexpr (kConvertsHalves) {
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<hwy::float16_t, D>(),
                                      reinterpret_cast<const hwy::float16_t*>(from)));
  } else {
    std::array<float, hn::MaxLanes(D())> lanes;
    for (std::size_t i = 0; i < lanes.size(); ++i) lanes[i] = to_float(from[i]);
    return hn::LoadU(d, lanes.data());
  }
}

/// Rounds to nearest, ties to even.
template <class D, class Stored>
HWY_INLINE void store_rounded(hn::Vec<D> v, D d, Stored* to) {
  if constexpr (std::is_same_v<Stored, hn::TFromD<D>>) {
    hn::StoreU(v, d, to);
  } else if constexpr (std::is_same_v<Stored, BFloat16>) {
    const hn::RebindToUnsigned<D> words;
    const hn::Rebind<std::uint16_t, D> halves;
    const auto bits = hn::BitCast(words, v);
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
    // A NaN's payload could carry into its sign.
    const auto rounded =
        hn::IfThenElse(hn::RebindMask(words, hn::Eq(v, v)), bits + odd + hn::Set(words, 0x7fff),
                       hn::Set(words, 0x7fc00000));
    hn::StoreU(hn::TruncateTo(halves, hn::ShiftRight<16>(rounded)), halves, &to->bits);
  } else if constexpr (kConvertsHalves) {
    const hn::Rebind<hwy::float16_t, D> halves;
    hn::StoreU(hn::DemoteTo(halves, v), halves, reinterpret_cast<hwy::float16_t*>(to));
  } else {
    std::array<float, hn::MaxLanes(D())> lanes;
    hn::StoreU(v, d, lanes.data());
    for (std::size_t i = 0; i < lanes.size(); ++i) to[i] = to_half(lanes[i]);
  }
}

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
