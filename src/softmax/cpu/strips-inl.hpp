// How vectors cover a tile, so that one kernel serves both directions.
//
// A *strip* is the vectors that hold the same rows: a line, or in a tile across rows, a column one
// vector wide. Where the width is no whole number of vectors, the last vector moves back to overlap
// the one before. So no access is partial, and only sums must skip the lanes that come twice.
//
// Included once for each Highway target, hence the toggled guard.
#if defined(WARPFUSE_SOFTMAX_CPU_STRIPS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef WARPFUSE_SOFTMAX_CPU_STRIPS_INL
#undef WARPFUSE_SOFTMAX_CPU_STRIPS_INL
#else
#define WARPFUSE_SOFTMAX_CPU_STRIPS_INL
#endif

#include "cpu/floats-inl.hpp"
#include "softmax/cpu/kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace warpfuse::cpu::softmax::HWY_NAMESPACE {

using namespace cpu::HWY_NAMESPACE;

/// One vector of a tile.
struct Spot : Place {
  std::int64_t slot;      ///< its place in a buffer that holds the vectors apart, strip after strip
  std::int64_t repeated;  ///< how many of its first lanes an earlier vector has covered
};

/// A line of up to this many vectors gets one plain loop, since unrolled ones take long to start.
inline constexpr int kFewVectors = 16;
inline constexpr int kFew = -1;

/// A line has `kVectors` vectors, or up to kFewVectors if that is kFew, or any number if it is 0.
template <class T, bool kAcross, bool kMasked, int kVectors = 0>
class Strips {
 public:
  using D = hn::ScalableTag<T>;
  using Vec = hn::Vec<D>;
  static constexpr D kTag{};
  static constexpr std::int64_t kLanes = hn::MaxLanes(D{});
  static constexpr bool kHasMask = kMasked;
  static_assert(kLeastWidth % kLanes == 0);

  Strips(const Extent& extent, const Lines& mask)
      : mask_(mask),
        lines_(extent.lines),
        last_lane_(extent.width - kLanes),
        vectors_(kVectors > 0 ? kVectors : ceil_div(extent.width, kLanes)),
        whole_vectors_(kVectors != 0 ? vectors_ - 1 : extent.width / kLanes) {}

  [[nodiscard]] HWY_INLINE std::int64_t count() const { return kAcross ? vectors_ : lines_; }

  /// Calls `f(spot)` for each vector of a strip.
  template <class F>
  HWY_INLINE void for_each(std::int64_t strip, const F& f) const {
    for (std::int64_t i = 0; i < regular(); ++i) f(regular_spot(strip, i));
    if (overlaps()) f(overlapping_spot(strip));
  }

  /// In each lane, the largest `term(spot)` of its row, or `least`.
  template <class Term>
  [[nodiscard]] HWY_INLINE Vec max(std::int64_t strip, Vec least, const Term& term) const {
    const auto larger = [](Vec a, Vec b) HWY_ATTR { return hn::Max(b, a); };
    Vec peak = fold(strip, 0, regular(), least, term, larger);
    if (overlaps()) peak = larger(peak, term(overlapping_spot(strip)));
    return kAcross ? peak : hn::MaxOfLanes(kTag, peak);
  }

  /// In each lane, its row's sum of `term(spot)`. Adding in two levels keeps the error small.
  template <class Term>
  [[nodiscard]] HWY_INLINE Vec sum(std::int64_t strip, const Term& term) const {
    constexpr std::int64_t kRun = 64;
    const auto plus = [](Vec a, Vec b) HWY_ATTR { return a + b; };
    Vec total = hn::Zero(kTag);
    if constexpr (kVectors != 0) {
      total = fold(strip, 0, regular(), total, term, plus);
    } else {
      for (std::int64_t i = 0; i < regular(); i += kRun) {
        total = total + fold(strip, i, std::min(i + kRun, regular()), hn::Zero(kTag), term, plus);
      }
    }
    if (overlaps()) {
      const Spot spot = overlapping_spot(strip);
      total = total + once(spot, term(spot));
    }
    return kAcross ? total : hn::SumOfLanes(kTag, total);
  }

  /// Zeroes the lanes that an earlier vector has covered.
  static HWY_INLINE Vec once(const Spot& spot, Vec v) {
    return spot.repeated == 0 ? v : hn::IfThenZeroElse(hn::FirstN(kTag, spot.repeated), v);
  }

  /// As `once`, and moves those lanes to the end.
  static HWY_INLINE Vec new_lanes_first(const Spot& spot, Vec v) {
    if (spot.repeated == 0) return v;
    const hn::RebindToSigned<D> integers;
    // Highway builds an Iota in memory, which is slow unless it is constant.
    const auto from = hn::And(hn::Iota(integers, 0) + hn::Set(integers, spot.repeated),
                              hn::Set(integers, kLanes - 1));
    return hn::TableLookupLanes(once(spot, v), hn::IndicesFromVec(kTag, from));
  }

  /// In each lane, its row's number.
  [[nodiscard]] HWY_INLINE Vec load_rows(std::int64_t strip, const PerRow<T>& numbers) const {
    return kAcross ? hn::LoadU(kTag, &numbers[first_lane(strip)]) : hn::Set(kTag, numbers[strip]);
  }

  HWY_INLINE void store_rows(Vec v, std::int64_t strip, PerRow<T>& numbers) const {
    if constexpr (kAcross) {
      hn::StoreU(v, kTag, &numbers[first_lane(strip)]);
    } else {
      numbers[strip] = hn::GetLane(v);
    }
  }

  /// `kept` where the mask keeps, and `dropped` elsewhere.
  [[nodiscard]] HWY_INLINE Vec select(const Spot& spot, Vec kept, Vec dropped) const {
    if constexpr (kMasked) {
      const hn::RebindToUnsigned<D> words;
      const auto bytes = hn::LoadU(hn::Rebind<std::uint8_t, D>(), spot.in<std::uint8_t>(mask_));
      auto flags = hn::Zero(words);
      if constexpr (sizeof(T) == 4) {
        flags = hn::PromoteTo(words, bytes);
      } else {
        flags = hn::PromoteTo(words, hn::PromoteTo(hn::Rebind<std::uint32_t, D>(), bytes));
      }
      return hn::IfThenElse(hn::RebindMask(kTag, hn::Eq(flags, hn::Zero(words))), dropped, kept);
    } else {
      return kept;
    }
  }

 private:
  [[nodiscard]] HWY_INLINE std::int64_t regular() const {
    return kAcross ? lines_ : whole_vectors_;
  }
  [[nodiscard]] HWY_INLINE bool overlaps() const { return !kAcross && vectors_ > whole_vectors_; }
  [[nodiscard]] HWY_INLINE std::int64_t first_lane(std::int64_t vector) const {
    return std::min(vector * kLanes, last_lane_);
  }

  [[nodiscard]] HWY_INLINE Spot regular_spot(std::int64_t strip, std::int64_t i) const {
    if constexpr (kAcross) {
      const std::int64_t lane = first_lane(strip);
      return {{i, lane}, (strip * lines_ + i) * kLanes, strip * kLanes - lane};
    } else {
      return {{strip, i * kLanes}, (strip * vectors_ + i) * kLanes, 0};
    }
  }

  [[nodiscard]] HWY_INLINE Spot overlapping_spot(std::int64_t strip) const {
    return {{strip, last_lane_},
            (strip * vectors_ + whole_vectors_) * kLanes,
            whole_vectors_ * kLanes - last_lane_};
  }

  /// Four at a time, so that the chain of dependent operations is short.
  template <class Term, class Combine>
  [[nodiscard]] HWY_INLINE Vec fold(std::int64_t strip, std::int64_t i, std::int64_t end,
                                    Vec result, const Term& term, const Combine& combine) const {
    for (; kVectors == 0 && i + 4 <= end; i += 4) {
      const Vec first = term(regular_spot(strip, i));
      const Vec second = term(regular_spot(strip, i + 1));
      const Vec third = term(regular_spot(strip, i + 2));
      const Vec fourth = term(regular_spot(strip, i + 3));
      result = combine(result, combine(combine(first, second), combine(third, fourth)));
    }
    for (; i < end; ++i) result = combine(result, term(regular_spot(strip, i)));
    return result;
  }

  Lines mask_;
  std::int64_t lines_;
  std::int64_t last_lane_;
  std::int64_t vectors_;
  std::int64_t whole_vectors_;
};

template <class T, bool kMasked, class F>
HWY_INLINE void with_strips(const Extent& extent, const Lines& mask, const F& f) {
  if (extent.across) return f(Strips<T, true, kMasked>(extent, mask));
  // A loop over so few vectors would cost more than they do.
  const std::int64_t vectors = ceil_div(extent.width, Strips<T, false, kMasked>::kLanes);
  if (vectors > 4 && vectors <= kFewVectors)
    return f(Strips<T, false, kMasked, kFew>(extent, mask));
  switch (vectors) {
    case 2:
      return f(Strips<T, false, kMasked, 2>(extent, mask));
    case 3:
      return f(Strips<T, false, kMasked, 3>(extent, mask));
    case 4:
      return f(Strips<T, false, kMasked, 4>(extent, mask));
    default:
      return f(Strips<T, false, kMasked>(extent, mask));
  }
}

/// Calls `f(strips)` with the Strips that suit a tile.
template <class T, class F>
HWY_INLINE void with_strips(const Extent& extent, const Lines& mask, const F& f) {
  if (mask.data != nullptr) return with_strips<T, true>(extent, mask, f);
  with_strips<T, false>(extent, mask, f);
}

/// Asks for the same spot of the next tile, so that memory works while this one is computed.
template <class Element>
HWY_INLINE void prefetch_ahead(const Spot& spot, const Lines& lines) {
  __builtin_prefetch(spot.in<Element>(lines) + lines.ahead);
}

}  // namespace warpfuse::cpu::softmax::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
