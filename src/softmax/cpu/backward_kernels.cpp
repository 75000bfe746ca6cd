// The gradient of a tile. Its second reading of grad and y comes from the cache.
#include "softmax/cpu/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "softmax/cpu/backward_kernels.cpp"
#include <hwy/foreach_target.h>

#include "softmax/cpu/strips-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace warpfuse::cpu::softmax::HWY_NAMESPACE {
namespace {

template <class Stored>
struct BackwardSteps {
  using T = Computed<Stored>;
  using D = hn::ScalableTag<T>;
  using Vec = hn::Vec<D>;
  static constexpr D kTag{};

  static void whole(const BackwardTile<T>& tile, const Lines& grad_x, const Lines& bias_sums) {
    PerRow<T> dots;
    find_dots</*kPrefetch=*/false>(tile, dots);
    finish(tile, dots, grad_x, bias_sums);
  }

  template <bool kPrefetch>
  static HWY_NOINLINE HWY_FLATTEN void find_dots(const BackwardTile<T>& tile, PerRow<T>& dots) {
    const Lines grad = tile.grad;
    const Lines y = tile.y;
    with_strips<T>(tile.extent, tile.mask, [&](const auto strips) HWY_ATTR {
      for (std::int64_t strip = 0; strip < strips.count(); ++strip) {
        const Vec dot = strips.sum(strip, [&](const Spot& spot) HWY_ATTR {
          if constexpr (kPrefetch) {
            prefetch_ahead<Stored>(spot, grad);
            prefetch_ahead<Stored>(spot, y);
          }
          return strips.select(spot, load(spot, y) * load(spot, grad), hn::Zero(kTag));
        });
        strips.store_rows(dot, strip, dots);
      }
    });
  }

  static HWY_NOINLINE HWY_FLATTEN void finish(const BackwardTile<T>& tile, const PerRow<T>& dots,
                                              const Lines& grad_x, const Lines& bias_sums) {
    with_strips<T>(tile.extent, tile.mask, [&](const auto strips) HWY_ATTR {
      write(strips, tile, dots, grad_x, bias_sums);
    });
  }

  static void carry(T* recent, T* totals, std::int64_t count) {
    for (std::int64_t i = 0; i < count; i += hn::MaxLanes(kTag)) {
      Vec total = hn::LoadU(kTag, totals + i);
      const Vec lost = add_and_find_error(total, hn::LoadU(kTag, recent + i));
      hn::StoreU(total, kTag, totals + i);
      hn::StoreU(hn::IfThenZeroElse(hn::IsNaN(lost), lost), kTag, recent + i);
    }
  }

 private:
  static HWY_INLINE Vec load(const Spot& spot, const Lines& lines) {
    return load_widened(kTag, spot.in<Stored>(lines));
  }

  /// Takes copies, since to the compiler a vector store may change whatever a reference leads to.
  template <class S>
  static HWY_INLINE void write(const S strips, const BackwardTile<T> tile, const PerRow<T>& dots,
                               const Lines grad_x, const Lines bias_sums) {
    const Vec scale = hn::Set(kTag, tile.scale);
    for (std::int64_t strip = 0; strip < strips.count(); ++strip) {
      const Vec dot = strips.load_rows(strip, dots);
      strips.for_each(strip, [&](const Spot& spot) HWY_ATTR {
        prefetch_ahead<Stored>(spot, tile.grad);
        prefetch_ahead<Stored>(spot, tile.y);
        const Vec unmasked = load(spot, tile.y) * (load(spot, tile.grad) - dot);
        const Vec unscaled = strips.select(spot, unmasked, hn::Zero(kTag));
        if (grad_x.data != nullptr) {
          prefetch_ahead<Stored>(spot, grad_x);
          // Adding 0 turns the -0 of a negative scale into 0.
          store_rounded(hn::MulAdd(scale, unscaled, hn::Zero(kTag)), kTag, spot.in<Stored>(grad_x));
        }
        if (bias_sums.data != nullptr) {
          // A load that overlapped the last store would have to wait for it.
          T* sums = spot.in<T>(bias_sums) + spot.repeated;
          hn::StoreU(hn::LoadU(kTag, sums) + S::new_lanes_first(spot, unscaled), kTag, sums);
        }
      });
    }
  }
};

}  // namespace

PerFloat<BackwardKernels> backward_table() {
  return make_float_table<BackwardKernels>([]<class Stored>(Tag<Stored>) {
    using Steps = BackwardSteps<Stored>;
    return BackwardKernels<Stored>{Steps::whole, Steps::template find_dots</*kPrefetch=*/true>,
                                   Steps::finish, Steps::carry};
  });
}

}  // namespace warpfuse::cpu::softmax::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warpfuse::cpu::softmax {
WARPFUSE_DISPATCH_TABLE(backward_kernels, backward_table)
}  // namespace warpfuse::cpu::softmax
#endif
