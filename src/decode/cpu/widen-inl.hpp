// Reads a cache's channels as floats, two vectors at a time.
//
// Included once for each Highway target, hence the toggled guard.
#if defined(WARPFUSE_DECODE_CPU_WIDEN_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef WARPFUSE_DECODE_CPU_WIDEN_INL
#undef WARPFUSE_DECODE_CPU_WIDEN_INL
#else
#define WARPFUSE_DECODE_CPU_WIDEN_INL
#endif

#include <cstdint>
#include <type_traits>

#include "core/float8.hpp"
#include "cpu/floats-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace warpfuse::cpu::attention::HWY_NAMESPACE {

using namespace warpfuse::cpu::HWY_NAMESPACE;

using Floats = Simd<float>;
using Vec = Floats::Vec;
inline constexpr auto kTag = Floats::kTag;
inline constexpr int kLanes = Floats::kLanes;
inline constexpr int kStep = 2 * kLanes;

/// GCC would otherwise load a vector again for each use, and loads would bound the products.
template <class V>
HWY_INLINE V in_register(V v) {
#if HWY_ARCH_X86
  asm("" : "+v"(v.raw));
#endif
  return v;
}

/// Whether `widen` gives the even channels and the odd ones, and not the lower and the upper.
template <class Stored>
inline constexpr bool kSplitsByParity = std::is_same_v<Stored, BFloat16>;

/// What `widen` has divided by.
template <class Stored>
inline constexpr float kUnit = std::is_same_v<Stored, Float8> ? 256 : 1;

template <class Stored>
HWY_INLINE void widen(const Stored* from, Vec& first, Vec& second) {
  first = in_register(load_widened(kTag, from));
  second = in_register(load_widened(kTag, from + kLanes));
}

HWY_INLINE void widen(const BFloat16* from, Vec& even, Vec& odd) {
  const hn::ScalableTag<std::uint32_t> words;
  const auto pairs =
      in_register(hn::BitCast(words, hn::LoadU(hn::ScalableTag<std::uint16_t>(), &from->bits)));
  even = hn::BitCast(kTag, hn::ShiftLeft<16>(pairs));
  odd = hn::BitCast(kTag, hn::And(pairs, hn::Set(words, 0xffff0000)));
}

HWY_INLINE void widen(const std::int8_t* from, Vec& lower, Vec& upper) {
  const hn::ScalableTag<std::int32_t> words;
  const hn::Rebind<std::int8_t, decltype(words)> bytes;
  lower = hn::ConvertTo(kTag, hn::PromoteTo(words, hn::LoadU(bytes, from)));
  upper = hn::ConvertTo(kTag, hn::PromoteTo(words, hn::LoadU(bytes, from + kLanes)));
}

/// By way of the halves with the same fields.
HWY_INLINE void widen(const Float8* from, Vec& lower, Vec& upper) {
  const hn::ScalableTag<std::int16_t> shorts;
  const auto bytes = hn::LoadU(hn::Rebind<std::int8_t, decltype(shorts)>(),
                               reinterpret_cast<const std::int8_t*>(from));
  const auto fields = hn::ShiftLeft<7>(hn::PromoteTo(shorts, bytes));
  // The exponent's top bit holds a copy of the sign. This clears it, unless a NaN carries into it.
  const auto bits =
      hn::Xor(fields, hn::And(fields + hn::Set(shorts, 0x80), hn::Set(shorts, 0x4000)));
  if constexpr (kConvertsHalves) {
    const hn::Half<decltype(shorts)> half;
    const hn::Rebind<hwy::float16_t, decltype(half)> halves;
    lower = hn::PromoteTo(kTag, hn::BitCast(halves, hn::LowerHalf(half, bits)));
    upper = hn::PromoteTo(kTag, hn::BitCast(halves, hn::UpperHalf(half, bits)));
  } else {
    Half halves[kStep];
    hn::StoreU(bits, shorts, reinterpret_cast<std::int16_t*>(halves));
    widen(halves, lower, upper);
  }
}

}  // namespace warpfuse::cpu::attention::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
