// Moves vectors of real floats from and to any stored float.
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

}  // namespace warpfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
