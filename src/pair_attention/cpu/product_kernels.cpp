// All seven products of the two passes. A block of the result stays in registers, and each step
// adds multiples of one row of b to it.
#include "pair_attention/cpu/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pair_attention/cpu/product_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace warpfuse::cpu::pair::HWY_NAMESPACE {
namespace {

using namespace cpu::HWY_NAMESPACE;

/// A block takes three quarters of the vector registers.
constexpr int kBlockRows = 6;
constexpr int kBlockVectors = kVectorRegisters * 3 / 4 / kBlockRows;
static_assert(kTileQueries % kBlockRows == 0);

template <class T, bool kAdds>
class Multiplier {
  using S = Simd<T>;
  using Vec = typename S::Vec;
  using Result = std::conditional_t<kAdds, double, T>;

 public:
  static void run(const Product<T>& product, Rows<Result> to) {
    panels<kBlockVectors>(product, to, 0);
  }

 private:
  /// From `column` on, in ever narrower panels. Each stays in the L1 cache while the rows pass.
  template <int Vectors>
  static HWY_INLINE void panels(const Product<T>& product, Rows<Result> to, std::int64_t column) {
    for (; column + (Vectors - 1) * S::kLanes < product.extent.columns;
         column += Vectors * S::kLanes) {
      blocks<kBlockRows, Vectors>(product, to, 0, column);
    }
    if constexpr (Vectors > 1) panels<Vectors / 2>(product, to, column);
  }

  /// From `row` on, in blocks of 6, 4, 2 and 1 rows.
  template <int Height, int Vectors>
  static HWY_INLINE void blocks(const Product<T>& product, Rows<Result> to, std::int64_t row,
                                std::int64_t column) {
    for (; row + Height <= product.extent.rows; row += Height) {
      block<Height, Vectors>(product, row, column, to.from(row, column));
    }
    if constexpr (Height > 1) blocks<std::max(Height - 2, 1), Vectors>(product, to, row, column);
  }

  template <int Height, int Vectors>
  static HWY_NOINLINE void block(const Product<T>& product, std::int64_t row, std::int64_t column,
                                 Rows<Result> to) {
    const T* a = product.a + row * product.row_stride;
    const T* b = product.b.data + column;
    Vec sums[Height * Vectors];
#pragma GCC unroll 24
    for (Vec& sum : sums) sum = S::zero();
    for (std::int64_t left = product.depth; left > 0; --left) {
      Vec line[Vectors];
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) line[j] = S::load(b + j * S::kLanes);
#pragma GCC unroll 6
      for (int i = 0; i < Height; ++i) {
        const Vec factor = S::splat(a[i * product.row_stride]);
#pragma GCC unroll 4
        for (int j = 0; j < Vectors; ++j) {
          sums[i * Vectors + j] = hn::MulAdd(factor, line[j], sums[i * Vectors + j]);
        }
      }
      a += product.depth_stride;
      b += product.b.pitch;
    }
#pragma GCC unroll 24
    for (int i = 0; i < Height * Vectors; ++i) {
      deliver(sums[i], to[i / Vectors] + i % Vectors * S::kLanes);
    }
  }

  static HWY_INLINE void deliver(Vec sum, Result* to) {
    using Wide = Simd<double>;
    if constexpr (!kAdds) {
      S::store(sum, to);
    } else if constexpr (std::is_same_v<T, double>) {
      Wide::store(Wide::load(to) + sum, to);
    } else {
      const hn::Half<hn::ScalableTag<float>> half;
      double* upper = to + Wide::kLanes;
      Wide::store(Wide::load(to) + hn::PromoteTo(Wide::kTag, hn::LowerHalf(half, sum)), to);
      Wide::store(Wide::load(upper) + hn::PromoteTo(Wide::kTag, hn::UpperHalf(half, sum)), upper);
    }
  }
};

template <class T>
constexpr ProductKernels<T> kProducts{Multiplier<T, false>::run, Multiplier<T, true>::run};

}  // namespace

PerReal<ProductKernels> product_table() { return {kProducts<float>, kProducts<double>}; }

}  // namespace warpfuse::cpu::pair::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warpfuse::cpu::pair {
WARPFUSE_DISPATCH_TABLE(product_kernels, product_table)
}  // namespace warpfuse::cpu::pair
#endif
