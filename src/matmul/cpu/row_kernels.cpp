// Builds rows of out from rows of b, each times one element of a. A few rows by a few vectors of
// sums stay in registers through the whole depth. The loop over the batch is inside the kernel, so
// a tiny matrix costs little more than its loads and stores.
#include <algorithm>

#include "matmul/cpu/kernels.hpp"
#include "matmul/cpu/prefetch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "matmul/cpu/row_kernels.cpp"
#include <hwy/foreach_target.h>

#include "matmul/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace warpfuse::cpu::matmul::HWY_NAMESPACE {
namespace {

/// Turns a vector's sums into its result.
template <class T, class S>
class Finisher {
 public:
  using Vec = typename S::Vec;

  explicit HWY_INLINE Finisher(const Block& block)
      : alpha_(number_as<T>(block.alpha)),
        beta_(number_as<T>(block.beta)),
        // a·conj(b) is conj(conj(a)·b).
        cross_signs_(S::cross_signs(block.operands[kA].conjugate != block.operands[kB].conjugate)),
        final_signs_(hn::OddEven(hn::Set(S::kTag, block.operands[kB].conjugate ? -1 : 1),
                                 hn::Set(S::kTag, 1))) {}

  /// From b's sums with each part of a.
  [[nodiscard]] HWY_INLINE Vec product(const Vec (&sums)[S::kParts]) const {
    if constexpr (kIsComplex<T>) {
      return scaled(hn::MulAdd(S::swap_parts(sums[1]), cross_signs_, sums[0]) * final_signs_,
                    alpha_);
    } else {
      return scaled(sums[0], alpha_);
    }
  }

  [[nodiscard]] HWY_INLINE Vec kept(Vec old) const { return scaled(old, beta_); }

 private:
  /// A real factor scales each part alone, so that an infinite one does not make the other NaN.
  static HWY_INLINE Vec scaled(Vec v, T factor) {
    if constexpr (kIsComplex<T>) {
      if (HWY_LIKELY(factor.im == 0)) return v * hn::Set(S::kTag, factor.re);
      return S::multiply(S::splat(factor), v, S::cross_signs(false));
    } else {
      return v * S::splat(factor);
    }
  }

  T alpha_;
  T beta_;
  Vec cross_signs_;
  Vec final_signs_;
};

/// Columns from `first` on, as `count` panels side by side. A panel's last vector has `last_width`.
struct Panels {
  std::int64_t first;
  std::int64_t count;
  std::int64_t last_width;
};

template <class Stored, class S, int kRows, int kVectors>
HWY_NOINLINE void multiply_panels(const Block& given, const Panels panels) {
  using T = Computed<Stored>;
  using Vec = typename S::Vec;
  using Part = typename S::Part;
  const Block block = given;  // stores to out cannot alias a copy
  const Finisher<T, S> finisher(block);
  const FirstElements<S> last(panels.last_width);
  const bool reads_out = block.reads_out();
  Prefetcher prefetcher(block, panels.first,
                        (panels.count * kVectors - 1) * S::kWidth + panels.last_width,
                        ceil_div(block.rows.size, kRows) * block.batch.size * panels.count);

  for (std::int64_t row = 0; row < block.rows.size; row += kRows) {
    // Rows past the end repeat the last one, and are not stored.
    const std::int64_t rows = std::min<std::int64_t>(kRows, block.rows.size - row);
    std::int64_t a_rows[kRows];
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      a_rows[r] = std::min<std::int64_t>(r, rows - 1) * block.rows.strides[kA];
    }
    const T* a = block.operands[kA].as<T>() + row * block.rows.strides[kA];
    const Stored* b = block.operands[kB].as<Stored>() + panels.first;
    T* out = block.operands[kOut].as<T>() + row * block.rows.strides[kOut] + panels.first;

    for (std::int64_t matrix = block.batch.size; matrix > 0; --matrix) {
      for (std::int64_t panel = 0; panel < panels.count; ++panel) {
        prefetcher.take_turn();
        const std::int64_t column = panel * kVectors * S::kWidth;
        if (block.b_continues && row == 0) {
          prefetch_next_rows<kVectors * S::kWidth>(b + column, block.depth);
        }
        Vec sums[kRows][kVectors][S::kParts];
#pragma GCC unroll 16
        for (int i = 0; i < kRows * kVectors; ++i) {
          for (Vec& sum : sums[i / kVectors][i % kVectors]) sum = S::zero();
        }

        for (std::int64_t term = 0; term < block.summed.size; ++term) {
          const T* a_column = a + term * block.summed.strides[kA];
          const Stored* b_row = b + term * block.summed.strides[kB] + column;
          for (std::int64_t k = block.depth.size; k > 0; --k) {
            Vec from_b[kVectors];
#pragma GCC unroll 8
            for (int v = 0; v < kVectors; ++v) {
              const Stored* from = b_row + v * S::kWidth;
              from_b[v] = v == kVectors - 1 ? last.load(from) : load_whole<S>(from);
            }
#pragma GCC unroll 16
            for (int i = 0; i < kRows * S::kParts; ++i) {
              const int r = i / S::kParts;
              const int part = i % S::kParts;
              const Vec from_a =
                  hn::Set(S::kTag, reinterpret_cast<const Part*>(a_column + a_rows[r])[part]);
#pragma GCC unroll 8
              for (int v = 0; v < kVectors; ++v) {
                sums[r][v][part] = hn::MulAdd(from_a, from_b[v], sums[r][v][part]);
              }
            }
            a_column += block.depth.strides[kA];
            b_row += block.depth.strides[kB];
          }
        }

#pragma GCC unroll 16
        for (int i = 0; i < kRows * kVectors; ++i) {
          const int r = i / kVectors;
          const int v = i % kVectors;
          if (r >= rows) break;
          T* to = out + r * block.rows.strides[kOut] + column + v * S::kWidth;
          Vec result = finisher.product(sums[r][v]);
          if (reads_out) result += finisher.kept(v == kVectors - 1 ? last.load(to) : S::load(to));
          v == kVectors - 1 ? last.store(result, to) : S::store(result, to);
        }
      }
      a += block.batch.strides[kA];
      b += block.batch.strides[kB];
      out += block.batch.strides[kOut];
    }
  }
}

/// Covers the columns from `first` on, with the widest panels that they fill.
template <class Stored, int kRows, int kVectors>
void multiply_columns(const Block& block, std::int64_t first) {
  using S = Simd<Computed<Stored>>;
  constexpr std::int64_t kPanel = kVectors * S::kWidth;
  const auto run = multiply_panels<Stored, S, kRows, kVectors>;
  const std::int64_t whole = (block.columns.size - first) / kPanel;
  if (whole > 0) run(block, {first, whole, S::kWidth});
  first += whole * kPanel;
  const std::int64_t last_width = block.columns.size - first - (kPanel - S::kWidth);
  if (last_width > 0) return run(block, {first, 1, last_width});
  if constexpr (kVectors > 1) multiply_columns<Stored, kRows, kVectors / 2>(block, first);
}

template <class Stored, int kRows>
void multiply_rows(const Block& block) {
  if constexpr (kRows > 1) {
    // Half as many at a time are better where they leave a good deal less of the last step idle.
    const std::int64_t left_over = (block.rows.size - 1) % kRows + 1;
    if (left_over <= kRows / 2 && block.rows.size < std::max(kRows, kRows * kRows / 2)) {
      return multiply_rows<Stored, kRows / 2>(block);
    }
  }
  // A wide vector would cost a short row as much as a long one, and more often cross cache lines.
  using Narrow = Simd<Computed<Stored>, hn::Full128<Real<Computed<Stored>>>>;
  if constexpr (!kIs16Bit<Stored> && HWY_MAX_BYTES > 16) {
    if (block.columns.size <= Narrow::kWidth) {
      return multiply_panels<Stored, Narrow, kRows, 1>(block, {0, 1, block.columns.size});
    }
  }
  // One row is bound by memory, which a wider panel keeps busier.
  constexpr int kMostVectors = kSumRegisters / (kRows == 1 ? 2 : 4);
  constexpr int kSums = kSumRegisters / Simd<Computed<Stored>>::kParts;
  multiply_columns<Stored, kRows, std::min(kMostVectors, kSums / kRows)>(block, 0);
}

Multiply row_kernel_of_target(DType dtype) {
  return kernel_for(dtype, []<class Stored>(Tag<Stored>) {
    return multiply_rows<Stored, kSumRegisters / Simd<Computed<Stored>>::kParts / 2>;
  });
}

}  // namespace

}  // namespace warpfuse::cpu::matmul::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warpfuse::cpu::matmul {
HWY_EXPORT(row_kernel_of_target);

Multiply row_kernel(DType dtype) { return HWY_DYNAMIC_DISPATCH(row_kernel_of_target)(dtype); }
}  // namespace warpfuse::cpu::matmul
#endif
