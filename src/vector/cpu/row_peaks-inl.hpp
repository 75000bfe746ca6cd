// Peaks of short rows. Where the peak lies cannot be predicted, so nothing here branches on it:
// keys become integers in the same order, their *ranks*, which are compared with selects.
//
// Included once for each Highway target, hence the toggled guard.
#if defined(WARPFUSE_VECTOR_CPU_ROW_PEAKS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef WARPFUSE_VECTOR_CPU_ROW_PEAKS_INL
#undef WARPFUSE_VECTOR_CPU_ROW_PEAKS_INL
#else
#define WARPFUSE_VECTOR_CPU_ROW_PEAKS_INL
#endif

#include <array>
#include <bit>
#include <limits>

#include "cpu/block.hpp"
#include "cpu/rows.hpp"
#include "cpu/simd-inl.hpp"
#include "vector/peak.hpp"

HWY_BEFORE_NAMESPACE();
namespace warpfuse::cpu::HWY_NAMESPACE {

/// Both zeros have one rank, and all NaNs the highest.
template <class Key, class Rank = hwy::SignedFromSize<sizeof(Key)>>
HWY_INLINE Rank rank_of(Key key) {
  constexpr Rank kHighest = std::numeric_limits<Rank>::max();
  const auto bits = std::bit_cast<Rank>(key);
  if constexpr (std::is_integral_v<Key>) {
    return std::is_signed_v<Key> ? bits : bits ^ ~kHighest;
  } else {
    const Rank magnitude = bits & kHighest;
    const Rank ordered = bits < 0 ? -magnitude : magnitude;
    return is_nan(key) ? kHighest : ordered;
  }
}

/// Reads a whole vector, however short the row.
template <class Rank>
HWY_INLINE std::int64_t first_highest(const Rank* ranks, std::int64_t length) {
  const hn::ScalableTag<Rank> tag;
  constexpr auto kLanes = static_cast<std::int64_t>(hn::MaxLanes(tag));
  if (length <= kLanes) {
    const auto lowest = hn::Set(tag, std::numeric_limits<Rank>::min());
    const auto row = hn::IfThenElse(hn::FirstN(tag, length), hn::LoadU(tag, ranks), lowest);
    return hn::FindFirstTrue(tag, row == hn::MaxOfLanes(tag, row));
  }
  // The last vector overlaps the one before.
  const std::int64_t last = length - kLanes;
  auto top = hn::LoadU(tag, ranks + last);
  for (std::int64_t i = 0; i < last; i += kLanes) top = hn::Max(top, hn::LoadU(tag, ranks + i));
  top = hn::MaxOfLanes(tag, top);
  auto first = hn::Set(tag, static_cast<Rank>(length));
  for (std::int64_t ahead = last; ahead > -kLanes; ahead -= kLanes) {
    const std::int64_t i = std::max<std::int64_t>(ahead, 0);
    const auto places = hn::Iota(tag, 0) + hn::Set(tag, static_cast<Rank>(i));
    first = hn::IfThenElse(hn::LoadU(tag, ranks + i) == top, places, first);
  }
  return hn::GetLane(hn::MinOfLanes(tag, first));
}

template <class Order, class T>
HWY_INLINE void rank_run(const T* HWY_RESTRICT x, std::int64_t count, auto* HWY_RESTRICT ranks) {
  for (std::int64_t i = 0; i < count; ++i) ranks[i] = rank_of(Order::key(x[i]));
}

template <class Order, class T>
void peaks_of_rows(Rows<const T> x, std::int64_t rows, std::int64_t length, std::int64_t step,
                   vector::Peak<Order>* HWY_RESTRICT peaks) {
  using Rank = decltype(rank_of(Order::key(T{})));
  constexpr int kLanes = Simd<Rank>::kLanes;
  std::array<Rank, kBlockLength<T> + kLanes> ranks;
  if (x.pitch == length) {
    rank_run<Order>(x.data, rows * length, ranks.data());
  } else {
    for (std::int64_t row = 0; row < rows; ++row)
      rank_run<Order>(x[row], length, &ranks[row * length]);
  }
  std::fill_n(&ranks[rows * length], kLanes, 0);
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::int64_t first = first_highest(&ranks[row * length], length);
    peaks[row] = {Order::key(x[row][first]), first * step};
  }
}

}  // namespace warpfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
