// Both products keep their sums in registers, and widen each piece of the cache once for a block of
// up to four queries.
#include "decode/cpu/kernels.hpp"

#include <algorithm>
#include <cstdint>

#include "core/softmax_state.hpp"
#include "decode/cpu/prefetch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "decode/cpu/kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/exp-inl.hpp"
#include "decode/cpu/widen-inl.hpp"

#define WARPFUSE_UNROLLED _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace warpfuse::cpu::attention::HWY_NAMESPACE {
namespace {

static_assert(kLanes <= kMostLanes && kTileKeys % kLanes == 0);

constexpr int kBlockQueries = 4;
constexpr int kWidestInRegisters = kSumRegisters * kLanes;
/// Between requests for memory. Longer bursts of them would stall the arithmetic.
constexpr int kKeysInShare = 4;

/// Calls `f` with each block of the queries, and with the block's size as a template argument.
template <class F>
HWY_INLINE void for_each_block(const Queries& queries, const F& f) {
  for (int q = 0; q < queries.count; q += kBlockQueries) {
    const Queries block = queries.slice(q, std::min(queries.count - q, kBlockQueries));
    if (block.count == 1) f.template operator()<1>(block);
    if (block.count == 2) f.template operator()<2>(block);
    if (block.count == 3) f.template operator()<3>(block);
    if (block.count == 4) f.template operator()<4>(block);
  }
}

using Quad = hn::Full128<float>;

template <class D>
HWY_INLINE hn::Vec<Quad> folded_to_quad(D /*tag*/, hn::Vec<D> v) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return v;
  } else {
    const hn::Half<D> half;
    return folded_to_quad(half, hn::LowerHalf(half, v) + hn::UpperHalf(half, v));
  }
}

/// The totals of four vectors.
HWY_INLINE hn::Vec<Quad> totals(const Vec* v) {
  const Vec even = hn::InterleaveLower(kTag, v[0], v[2]) + hn::InterleaveUpper(kTag, v[0], v[2]);
  const Vec odd = hn::InterleaveLower(kTag, v[1], v[3]) + hn::InterleaveUpper(kTag, v[1], v[3]);
  return folded_to_quad(
      kTag, hn::InterleaveLower(kTag, even, odd) + hn::InterleaveUpper(kTag, even, odd));
}

/// How many keys a block of queries scores at once.
constexpr int keys_at_once(int queries) { return 4 * queries <= kSumRegisters ? 4 : 2; }

/// Adds one step of channels to the dot products, which are [query, keys_at_once(Count)].
template <int Count, int Keys, class Stored>
HWY_INLINE void score_step(const Queries queries, const Stored* const* rows, std::int64_t channel,
                           Vec* dots) {
  Vec keys[Keys][2];
  WARPFUSE_UNROLLED
  for (int k = 0; k < Keys; ++k) widen(rows[k] + channel, keys[k][0], keys[k][1]);
  WARPFUSE_UNROLLED
  for (int i = 0; i < 2 * Count; ++i) {
    const int q = i % Count;
    const int side = i / Count;
    const Vec query =
        in_register(Floats::load(queries.channels + q * queries.pitch + channel + side * kLanes));
    Vec* dot = dots + q * keys_at_once(Count);
    WARPFUSE_UNROLLED
    for (int k = 0; k < Keys; ++k) dot[k] = hn::MulAdd(query, keys[k][side], dot[k]);
  }
}

template <class Stored, int Count>
HWY_INLINE void score_keys(const Queries queries, const Rows keys, int first) {
  constexpr int kKeys = keys_at_once(Count);
  const Stored* rows[kKeys];
  WARPFUSE_UNROLLED
  for (int k = 0; k < kKeys; ++k) {
    rows[k] = reinterpret_cast<const Stored*>(keys.base + keys.offsets[first + k]);
  }
  Vec dots[round_up(Count * kKeys, 4)];
  WARPFUSE_UNROLLED
  for (Vec& dot : dots) dot = Floats::zero();
  // The widened keys get half as many registers as the sums.
  constexpr int kWidened = kSumRegisters / 4;
  for (std::int64_t channel = 0; channel < queries.pitch; channel += kStep) {
    WARPFUSE_UNROLLED
    for (int k = 0; k < kKeys; k += kWidened) {
      score_step<Count, kWidened>(queries, rows + k, channel, dots + k);
    }
  }
  WARPFUSE_UNROLLED
  for (int q = 0; q < Count; q += 4 / kKeys) {
    const auto four = totals(&dots[q * kKeys]);
    float* scores = queries.scores + q * kTileKeys + first;
    if constexpr (kKeys == 4) {
      hn::StoreU(four, Quad(), scores);
    } else {
      const hn::Half<Quad> two;
      hn::StoreU(hn::LowerHalf(two, four), two, scores);
      if (q + 1 < Count) hn::StoreU(hn::UpperHalf(two, four), two, scores + kTileKeys);
    }
  }
}

template <class Stored>
void score(const Queries& queries, const Rows& keys, const Upcoming& upcoming) {
  Prefetcher prefetcher(
      upcoming, ceil_div(queries.count, kBlockQueries) * ceil_div(keys.count, kKeysInShare));
  for_each_block(queries, [&, keys]<int Count>(const Queries block) HWY_ATTR {
    for (int first = 0; first < keys.count; first += keys_at_once(Count)) {
      if (first % kKeysInShare == 0) prefetcher.fetch();
      score_keys<Stored, Count>(block, keys, first);
    }
  });
}

/// The tile is summed apart and then added, which keeps the chains of roundings short.
template <class Stored, int Count, int Steps>
HWY_INLINE void accumulate_steps(const Queries queries, const Rows values, int channel,
                                 Prefetcher& prefetcher) {
  Vec sums[Count][2 * Steps];
  WARPFUSE_UNROLLED
  for (int i = 0; i < Count * 2 * Steps; ++i) sums[i % Count][i / Count] = Floats::zero();
  const std::byte* base = values.base + channel * sizeof(Stored);
  for (std::int64_t key = 0; key < values.count; ++key) {
    if (key % kKeysInShare == 0) prefetcher.fetch(Steps);
    const auto* row = reinterpret_cast<const Stored*>(base + values.offsets[key]);
    WARPFUSE_UNROLLED
    for (int step = 0; step < Steps; ++step) {
      Vec value[2];
      widen(row + step * kStep, value[0], value[1]);
      WARPFUSE_UNROLLED
      for (int q = 0; q < Count; ++q) {
        const Vec weight = Floats::splat(queries.scores[q * kTileKeys + key]);
        Vec* sum = &sums[q][2 * step];
        sum[0] = hn::MulAdd(weight, value[0], sum[0]);
        sum[1] = hn::MulAdd(weight, value[1], sum[1]);
      }
    }
  }
  WARPFUSE_UNROLLED
  for (int i = 0; i < Count * 2 * Steps; ++i) {
    float* total = queries.sums + i % Count * queries.pitch + channel + i / Count * kLanes;
    Floats::store(Floats::load(total) + sums[i % Count][i / Count], total);
  }
}

/// How many steps of channels a block of queries accumulates at once.
constexpr int steps_at_once(int queries) { return std::min(kSumRegisters / (2 * queries), 4); }

/// From `channel` on, in ever narrower passes.
template <class Stored, int Count, int Steps = steps_at_once(Count)>
HWY_INLINE void accumulate_block(const Queries queries, const Rows values, Prefetcher& prefetcher,
                                 int channel = 0) {
  for (; channel + Steps * kStep <= queries.pitch; channel += Steps * kStep) {
    accumulate_steps<Stored, Count, Steps>(queries, values, channel, prefetcher);
  }
  if constexpr (Steps > 1) {
    accumulate_block<Stored, Count, Steps / 2>(queries, values, prefetcher, channel);
  }
}

template <class Stored>
void accumulate(const Queries& queries, const Rows& values, const Upcoming& upcoming) {
  Prefetcher prefetcher(upcoming, ceil_div(queries.count, kBlockQueries) * (queries.pitch / kStep) *
                                      ceil_div(values.count, kKeysInShare));
  for_each_block(queries, [&]<int Count>(const Queries block) HWY_ATTR {
    accumulate_block<Stored, Count>(block, values, prefetcher);
  });
}

/// Calls `f(i, channels)` for each vector of a row, if the tile has it. Rows must come in order.
template <class Stored, int Pitch, class F>
HWY_INLINE void read_row(const Stream& stream, int key, const F& f) {
  prefetch_past<Pitch * sizeof(Stored)>(stream, key);
  const Rows& rows = stream.rows;
  if (key >= rows.count) return;
  const auto* row = reinterpret_cast<const Stored*>(rows.base + rows.offsets[key]);
  WARPFUSE_UNROLLED
  for (int i = 0; i < Pitch / kLanes; i += 2) {
    Vec pair[2];
    widen(row + i * kLanes, pair[0], pair[1]);
    f(i, pair[0]);
    f(i + 1, pair[1]);
  }
}

template <class Stored, int Pitch = kStep>
void score_and_accumulate(const Queries& scored, const Stream& keys, const Queries& weighed,
                          const Stream& values) {
  if constexpr (Pitch < kWidestInRegisters) {
    if (scored.pitch > Pitch)
      return score_and_accumulate<Stored, Pitch + kStep>(scored, keys, weighed, values);
  }
  // Copies, which no store can be thought to change.
  const Stream key_rows = keys;
  const Stream value_rows = values;
  const float* query = scored.channels;
  const float* weights = weighed.scores;
  float* scores = scored.scores;
  Vec sums[Pitch / kLanes];
  WARPFUSE_UNROLLED
  for (Vec& sum : sums) sum = Floats::zero();
  for (int first = 0; first < kTileKeys; first += 4) {
    Vec dots[4];
    WARPFUSE_UNROLLED
    for (int k = 0; k < 4; ++k) {
      dots[k] = Floats::zero();
      read_row<Stored, Pitch>(key_rows, first + k, [&](int i, Vec key) HWY_ATTR {
        dots[k] = hn::MulAdd(Floats::load(query + i * kLanes), key, dots[k]);
      });
      const Vec weight = Floats::splat(weights[first + k]);
      read_row<Stored, Pitch>(value_rows, first + k, [&](int i, Vec value) HWY_ATTR {
        sums[i] = hn::MulAdd(weight, value, sums[i]);
      });
    }
    hn::StoreU(totals(dots), Quad(), scores + first);
  }
  WARPFUSE_UNROLLED
  for (int i = 0; i < Pitch / kLanes; ++i) {
    float* total = weighed.sums + i * kLanes;
    Floats::store(Floats::load(total) + sums[i], total);
  }
}

/// Near 0, where 1 - e^-2x would cancel, it takes Taylor's series.
HWY_INLINE Vec tanh_of(Vec x) {
  const Vec one = Floats::splat(1);
  const Vec size = hn::Abs(x);
  const Vec power = exp_of_nonpositive(kTag, size * Floats::splat(-2));
  Vec series = Floats::splat(62.0F / 2835);
  for (const float coefficient : {-17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F}) {
    series = hn::MulAdd(series, x * x, Floats::splat(coefficient));
  }
  return hn::IfThenElse(hn::Lt(size, Floats::splat(0.25F)), x * series,
                        hn::CopySign((one - power) / (one + power), x));
}

HWY_INLINE Vec finished_scores(Vec scores, const Terms& terms, int key, float softcap) {
  if (softcap != 0) scores = Floats::splat(softcap) * tanh_of(scores / Floats::splat(softcap));
  if (terms.bias != nullptr) scores = scores + Floats::load(terms.bias + key);
  if (terms.slope != 0) {
    const Vec distances =
        Floats::splat(static_cast<float>(terms.distance - key)) - hn::Iota(kTag, 0);
    scores = hn::NegMulAdd(Floats::splat(terms.slope), distances, scores);
  }
  if (terms.seen == kWholeTile) return scores;
  const KeySet seen = terms.seen >> key;
  return hn::IfThenElse(hn::LoadMaskBits(kTag, reinterpret_cast<const std::uint8_t*>(&seen)),
                        scores, Floats::splat(kMinusInfinity<float>));
}

HWY_INLINE void raise_peak(Tally& tally, float peak, float* sums, int pitch) {
  const Vec factor = exp_of_nonpositive(kTag, Floats::splat(tally.peak - peak));
  tally.peak = peak;
  Floats::store(Floats::load(tally.sums.data()) * factor, tally.sums.data());
  for (int i = 0; i < pitch; i += kLanes) Floats::store(Floats::load(sums + i) * factor, sums + i);
}

void weigh(const Queries& given, const Terms* all_terms, float scale, float softcap) {
  const Queries queries = given;
  for (int q = 0; q < queries.count; ++q) {
    const Terms terms = all_terms[q];
    float* scores = queries.scores + q * kTileKeys;
    Vec highest = Floats::splat(kMinusInfinity<float>);
    for (int key = 0; key < kTileKeys; key += kLanes) {
      const Vec score =
          finished_scores(Floats::load(scores + key) * Floats::splat(scale), terms, key, softcap);
      Floats::store(score, scores + key);
      highest = hn::Max(score, highest);
    }
    Tally& tally = queries.tallies[q];
    if (!hn::AllFalse(kTag, hn::Gt(highest, Floats::splat(tally.peak)))) {
      raise_peak(tally, hn::GetLane(hn::MaxOfLanes(kTag, highest)),
                 queries.sums + q * queries.pitch, queries.pitch);
    }
  }
  for (int q = 0; q < queries.count; ++q) {
    float* scores = queries.scores + q * kTileKeys;
    Tally& tally = queries.tallies[q];
    const Vec peak = Floats::splat(tally.peak);
    Vec sum = Floats::zero();
    WARPFUSE_UNROLLED
    for (int key = 0; key < kTileKeys; key += kLanes) {
      const Vec weight = exp_of_nonpositive(kTag, Floats::load(scores + key) - peak);
      Floats::store(weight, scores + key);
      sum = sum + weight;
    }
    Floats::store(Floats::load(tally.sums.data()) + sum, tally.sums.data());
  }
}

template <bool ByParity>
void arrange(float* channels, int pitch) {
  for (int i = 0; ByParity && i < pitch; i += kStep) {
    const Vec lower = Floats::load(channels + i);
    const Vec upper = Floats::load(channels + i + kLanes);
    Floats::store(hn::ConcatEven(kTag, upper, lower), channels + i);
    Floats::store(hn::ConcatOdd(kTag, upper, lower), channels + i + kLanes);
  }
}

template <bool ByParity>
void restore(float* channels, int pitch) {
  for (int i = 0; ByParity && i < pitch; i += kStep) {
    hn::StoreInterleaved2(Floats::load(channels + i), Floats::load(channels + i + kLanes), kTag,
                          channels + i);
  }
}

template <class Stored>
constexpr Kernels kKernels{kStep,
                           kUnit<Stored>,
                           arrange<kSplitsByParity<Stored>>,
                           restore<kSplitsByParity<Stored>>,
                           score<Stored>,
                           weigh,
                           accumulate<Stored>,
                           score_and_accumulate<Stored>,
                           kWidestInRegisters};

}  // namespace

const Kernels* kernels_of_target(DType cache) {
  const Kernels* kernels = nullptr;
  visit_cached(cache, [&]<class Stored>(Tag<Stored>) { kernels = &kKernels<Stored>; });
  return kernels;
}

}  // namespace warpfuse::cpu::attention::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warpfuse::cpu::attention {

HWY_EXPORT(kernels_of_target);

const Kernels& kernels_for(DType cache) { return *HWY_DYNAMIC_DISPATCH(kernels_of_target)(cache); }

}  // namespace warpfuse::cpu::attention
#endif
