// A tile's scores go into a buffer in the L1 cache, become exponentials there, and are written out
// as probabilities. Each step covers all the rows before the next starts: short rows then overlap
// in the processor, and the inputs have all been read before `out` is written.
#include "core/softmax_state.hpp"
#include "softmax/cpu/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "softmax/cpu/forward_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/exp-inl.hpp"
#include "softmax/cpu/strips-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace warpfuse::cpu::softmax::HWY_NAMESPACE {
namespace {

// Steps copy their descriptions of operands, since to the compiler a vector store may change
// anything that a reference leads to.
template <class Stored>
class ForwardSteps {
  using T = Computed<Stored>;
  using D = hn::ScalableTag<T>;
  using Vec = hn::Vec<D>;
  static constexpr D kTag{};
  static constexpr std::int64_t kLanes = hn::MaxLanes(D{});
  using Buffer = std::array<T, kTileBytes / sizeof(T)>;

 public:
  static void whole(const ForwardTile<T>& tile, const Lines& out) {
    HWY_ALIGN Buffer buffer;
    RowStates<T> states;
    clear(tile.extent, states);
    score(tile, buffer, states.peaks);
    exponentiate(tile, states.peaks, buffer, states.sums, out);
    normalise(tile, buffer, states, out);
  }

  static void survey(const ForwardTile<T>& tile, RowStates<T>& states) {
    HWY_ALIGN Buffer buffer;
    RowStates<T> piece;
    clear(tile.extent, piece);
    std::copy_n(states.peaks.begin(), tile.extent.rows(), piece.peaks.begin());
    score(tile, buffer, piece.peaks);
    exponentiate(tile, piece.peaks, buffer, piece.sums, tile.x);
    for (std::int64_t row = 0; row < tile.extent.rows(); row += kLanes) {
      const Vec peak = hn::LoadU(kTag, &piece.peaks[row]);
      const Vec shrink = exp_of_nonpositive(kTag, hn::LoadU(kTag, &states.peaks[row]) - base(peak));
      const Vec sum =
          hn::MulAdd(hn::LoadU(kTag, &states.sums[row]), shrink, hn::LoadU(kTag, &piece.sums[row]));
      hn::StoreU(peak, kTag, &states.peaks[row]);
      hn::StoreU(sum, kTag, &states.sums[row]);
    }
  }

  static void finish(const ForwardTile<T>& tile, const RowStates<T>& states, const Lines& out) {
    HWY_ALIGN Buffer buffer;
    RowStates<T> unused;
    clear(tile.extent, unused);
    score(tile, buffer, unused.peaks);
    exponentiate(tile, states.peaks, buffer, unused.sums, out);
    normalise(tile, buffer, states, out);
  }

 private:
  /// As SoftmaxState::base.
  static HWY_INLINE Vec base(Vec peak) { return hn::Max(peak, hn::Set(kTag, kLowest<T>)); }

  static HWY_INLINE void clear(const Extent& extent, RowStates<T>& states) {
    for (std::int64_t row = 0; row < extent.rows(); row += kLanes) {
      hn::StoreU(hn::Set(kTag, kMinusInfinity<T>), kTag, &states.peaks[row]);
      hn::StoreU(hn::Zero(kTag), kTag, &states.sums[row]);
    }
  }

  static HWY_INLINE Vec load_bias(const Spot& spot, const Lines& bias) {
    if (bias.dtype == kDTypeOf<Stored>) return load_widened(kTag, spot.in<Stored>(bias));
    return load_widened(kTag, spot.in<float>(bias));
  }

  /// Fills the buffer with the scores, -inf where the mask drops them, and raises the peaks.
  static HWY_NOINLINE HWY_FLATTEN void score(const ForwardTile<T>& tile, Buffer& buffer,
                                             PerRow<T>& peaks) {
    const Lines x = tile.x;
    const Lines first = tile.biases[0];
    const Lines second = tile.biases[1];
    const Vec scale = hn::Set(kTag, tile.scale);
    if (first.data == nullptr) {
      return score(tile, buffer, peaks, [=](const Spot& spot) HWY_ATTR {
        return scale * load_widened(kTag, spot.in<Stored>(x));
      });
    }
    score(tile, buffer, peaks, [=](const Spot& spot) HWY_ATTR {
      const Vec biased =
          hn::MulAdd(scale, load_widened(kTag, spot.in<Stored>(x)), load_bias(spot, first));
      return second.data == nullptr ? biased : biased + load_bias(spot, second);
    });
  }

  template <class ScoreAt>
  static HWY_INLINE void score(const ForwardTile<T>& tile, Buffer& buffer, PerRow<T>& peaks,
                               const ScoreAt score_at) {
    with_strips<T>(tile.extent, tile.mask, [&]<class S>(const S strips) HWY_ATTR {
      const Vec nothing = hn::Set(kTag, kMinusInfinity<T>);
      for (std::int64_t strip = 0; strip < strips.count(); ++strip) {
        const Vec before = strips.load_rows(strip, peaks);
        // A kept score counts as at least kLowest, which tells a row of -inf from an empty one.
        const Vec peak =
            strips.max(strip, S::kHasMask ? before : base(before), [&](const Spot& spot) HWY_ATTR {
              const Vec score = score_at(spot);
              const Vec counted = S::kHasMask ? strips.select(spot, base(score), nothing) : score;
              hn::Store(strips.select(spot, score, nothing), kTag, &buffer[spot.slot]);
              return counted;
            });
        strips.store_rows(peak, strip, peaks);
      }
    });
  }

  /// This step is all arithmetic, so it also fetches the next tile's x and `written`.
  static HWY_NOINLINE HWY_FLATTEN void exponentiate(const ForwardTile<T>& tile,
                                                    const PerRow<T>& peaks, Buffer& buffer,
                                                    PerRow<T>& sums, const Lines written) {
    const Lines x = tile.x;
    with_strips<T, false>(tile.extent, {}, [&](const auto strips) HWY_ATTR {
      for (std::int64_t strip = 0; strip < strips.count(); ++strip) {
        const Vec peak = base(strips.load_rows(strip, peaks));
        const Vec sum = strips.sum(strip, [&](const Spot& spot) HWY_ATTR {
          prefetch_ahead<Stored>(spot, x);
          prefetch_ahead<Stored>(spot, written);
          const Vec power = exp_of_nonpositive(kTag, hn::Load(kTag, &buffer[spot.slot]) - peak);
          hn::Store(power, kTag, &buffer[spot.slot]);
          return power;
        });
        strips.store_rows(sum, strip, sums);
      }
    });
  }

  static HWY_NOINLINE HWY_FLATTEN void normalise(const ForwardTile<T>& tile, const Buffer& buffer,
                                                 const RowStates<T>& states, const Lines out) {
    PerRow<T> factors;
    PerRow<T> under_mask;
    for (std::int64_t row = 0; row < tile.extent.rows(); row += kLanes) {
      const Vec sum = hn::LoadU(kTag, &states.sums[row]);
      const auto empty =
          hn::Eq(hn::LoadU(kTag, &states.peaks[row]), hn::Set(kTag, kMinusInfinity<T>));
      hn::StoreU(hn::IfThenZeroElse(hn::Eq(sum, hn::Zero(kTag)), hn::Set(kTag, 1) / sum), kTag,
                 &factors[row]);
      hn::StoreU(hn::IfThenElseZero(empty, hn::Set(kTag, tile.in_empty_row)), kTag,
                 &under_mask[row]);
    }
    with_strips<T>(tile.extent, tile.mask, [&](const auto strips) HWY_ATTR {
      for (std::int64_t strip = 0; strip < strips.count(); ++strip) {
        const Vec factor = strips.load_rows(strip, factors);
        const Vec dropped = strips.load_rows(strip, under_mask);
        strips.for_each(strip, [&](const Spot& spot) HWY_ATTR {
          const Vec probability = hn::Load(kTag, &buffer[spot.slot]) * factor;
          store_rounded(strips.select(spot, probability, dropped), kTag, spot.in<Stored>(out));
        });
      }
    });
  }
};

}  // namespace

PerFloat<ForwardKernels> forward_table() {
  return make_float_table<ForwardKernels>([]<class Stored>(Tag<Stored>) {
    using Steps = ForwardSteps<Stored>;
    return ForwardKernels<Stored>{Steps::whole, Steps::survey, Steps::finish};
  });
}

}  // namespace warpfuse::cpu::softmax::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warpfuse::cpu::softmax {
WARPFUSE_DISPATCH_TABLE(forward_kernels, forward_table)
}  // namespace warpfuse::cpu::softmax
#endif
