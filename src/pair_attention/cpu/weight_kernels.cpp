// What happens to a tile of scores between the products. Each step covers all the rows before the
// next starts, so that short rows overlap in the processor.
#include <algorithm>
#include <array>

#include "pair_attention/cpu/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pair_attention/cpu/weight_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/exp-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace warpfuse::cpu::pair::HWY_NAMESPACE {
namespace {

using namespace cpu::HWY_NAMESPACE;

template <class T>
class Weights {
  using S = Simd<T>;
  using Vec = typename S::Vec;
  static constexpr std::int64_t kLanes = S::kLanes;

 public:
  static void weigh(const ScoreTile<T>& tile, Tally<T>* tallies, Rows<double> totals,
                    std::int64_t width) {
    const Extent extent = tile.extent;
    std::array<T, kTileQueries> peaks;
    score(tile, peaks.data());
    for (std::int64_t row = 0; row < extent.rows; ++row) {
      if (tile.keeps_any[row]) raise(tallies[row], peaks[row], totals[row], width);
    }
    for (std::int64_t row = 0; row < extent.rows; ++row) {
      T* scores = tile.dots[row];
      const Vec base = S::splat(std::max(tallies[row].peak, kLowest<T>));
      Vec sum = S::zero();
      for (std::int64_t i = 0; i < extent.columns; i += kLanes) {
        const Vec power = exp_of_nonpositive(S::kTag, S::load(scores + i) - base);
        S::store(power, scores + i);
        sum = sum + power;
      }
      tallies[row].sum += S::total(sum);
    }
  }

  static void differentiate(const ScoreTile<T>& tile, const SoftmaxState<T>* states,
                            const T* centres, Rows<T> slopes) {
    const Extent extent = tile.extent;
    for (std::int64_t row = 0; row < extent.rows; ++row) {
      const Line line(tile, row);
      T* slope = slopes[row];
      if (states[row].sum == 0) {
        std::fill_n(line.dots, extent.columns, 0);
        std::fill_n(slope, extent.columns, 0);
        continue;
      }
      const Vec peak = S::splat(states[row].peak);
      const Vec factor = S::splat(1 / states[row].sum);
      const Vec centre = S::splat(centres[row]);
      for (std::int64_t i = 0; i < extent.columns; i += kLanes) {
        const auto hidden = line.hidden(i);
        const Vec probability = exp_of_nonpositive(S::kTag, line.score(i) - peak) * factor;
        const Vec gradient = probability * (S::load(slope + i) - centre);
        S::store(hn::IfThenZeroElse(hidden, probability), line.dots + i);
        S::store(hn::IfThenZeroElse(hidden, gradient), slope + i);
      }
    }
  }

  static void dot_rows(Rows<T> a, Rows<T> b, Extent extent, T* dots) {
    for (std::int64_t row = 0; row < extent.rows; ++row) {
      Vec sum = S::zero();
      for (std::int64_t i = 0; i < extent.columns; i += kLanes) {
        sum = hn::MulAdd(S::load(a[row] + i), S::load(b[row] + i), sum);
      }
      dots[row] = S::total(sum);
    }
  }

 private:
  /// One row of a tile, copied so that no store can be thought to change it.
  struct Line {
    HWY_INLINE Line(const ScoreTile<T>& tile, std::int64_t row)
        : dots(tile.dots[row]),
          keeps(tile.keeps[row]),
          first(tile.biases[0][row]),
          second(tile.biases[1][row]),
          scale(tile.scale) {}

    [[nodiscard]] HWY_INLINE auto hidden(std::int64_t i) const {
      return hn::Eq(S::load(keeps + i), S::zero());
    }

    /// It ends in an addition even without a bias. A product might be fused with the subtraction
    /// of the peak in one pass and not in the other, and a large score would then exceed its peak.
    [[nodiscard]] HWY_INLINE Vec score(std::int64_t i) const {
      const Vec bias = first == nullptr ? S::zero() : S::load(first + i);
      const Vec biased = hn::MulAdd(S::load(dots + i), S::splat(scale), bias);
      return second == nullptr ? biased : biased + S::load(second + i);
    }

    T* dots;
    const T* keeps;
    const T* first;
    const T* second;
    T scale;
  };

  /// Turns the dots into scores, which are -inf where the mask hides them.
  static HWY_INLINE void score(const ScoreTile<T>& tile, T* peaks) {
    const Extent extent = tile.extent;
    for (std::int64_t row = 0; row < extent.rows; ++row) {
      const Line line(tile, row);
      Vec peak = S::splat(kLowest<T>);
      for (std::int64_t i = 0; i < extent.columns; i += kLanes) {
        const Vec score =
            hn::IfThenElse(line.hidden(i), S::splat(kMinusInfinity<T>), line.score(i));
        S::store(score, line.dots + i);
        peak = hn::Max(score, peak);
      }
      peaks[row] = hn::GetLane(hn::MaxOfLanes(S::kTag, peak));
    }
  }

  static HWY_INLINE void raise(Tally<T>& tally, T peak, double* totals, std::int64_t width) {
    if (peak <= tally.peak) return;
    if (tally.sum != 0) {
      // In doubles, since a row whose scores keep rising shrinks once for every tile.
      const auto shrink = exp_below<double>(tally.peak, peak);
      tally.sum *= shrink;
      for (std::int64_t i = 0; i < width; ++i) totals[i] *= shrink;
    }
    tally.peak = peak;
  }
};

template <class T>
constexpr WeightKernels<T> kWeights{Weights<T>::weigh, Weights<T>::differentiate,
                                    Weights<T>::dot_rows};

}  // namespace

PerReal<WeightKernels> weight_table() { return {kWeights<float>, kWeights<double>}; }

}  // namespace warpfuse::cpu::pair::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warpfuse::cpu::pair {
WARPFUSE_DISPATCH_TABLE(weight_kernels, weight_table)
}  // namespace warpfuse::cpu::pair
#endif
