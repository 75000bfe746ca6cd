// Takes each element of out as a dot product, with the vectors along the depth. A few rows of a
// meet a few columns of b at a time, so that a large b is read once, as it lies.
#include <algorithm>

#include "matmul/cpu/kernels.hpp"
#include "matmul/cpu/prefetch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "matmul/cpu/dot_kernels.cpp"
#include <hwy/foreach_target.h>

#include "matmul/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace warpfuse::cpu::matmul::HWY_NAMESPACE {
namespace {

/// Independent sums for each row of a, which hide the latency of an addition.
constexpr int kChains = 4;

using matmul_family::scaled;

template <class T>
struct Dot {
  using S = Simd<T>;
  using Vec = typename S::Vec;

  Vec straight;
  Vec crossed;  ///< with the parts of a swapped

  HWY_INLINE void add(Vec a, Vec b) {
    straight = hn::MulAdd(a, b, straight);
    if constexpr (kIsComplex<T>) crossed = hn::MulAdd(S::swap_parts(a), b, crossed);
  }

  HWY_INLINE Dot operator+(const Dot& other) const {
    return {straight + other.straight, crossed + other.crossed};
  }

  [[nodiscard]] HWY_INLINE T total(const Block& block) const {
    if constexpr (kIsComplex<T>) {
      const Real<T> a_sign = block.operands[kA].conjugate ? -1 : 1;
      const Real<T> b_sign = block.operands[kB].conjugate ? -1 : 1;
      const T alike = S::total(straight);
      const T mixed = S::total(crossed);
      return {alike.re - a_sign * b_sign * alike.im, a_sign * mixed.re + b_sign * mixed.im};
    } else {
      return S::total(straight);
    }
  }
};

/// The chains are columns of b, or else successive vectors of its only column.
template <class Stored, int kRows, int kColumns>
struct Dots {
  using T = Computed<Stored>;
  using S = Simd<T>;
  static constexpr int kSteps = kChains / kColumns;

  Dot<T> dots[kRows][kChains];

  template <class Load>
  HWY_INLINE void add(const T* const (&a)[kRows], const Stored* const (&b)[kColumns],
                      std::int64_t k, int step, const Load& load) {
#pragma GCC unroll 4
    for (int c = 0; c < kColumns; ++c) {
      const auto from_b = load(b[c] + k);
#pragma GCC unroll 4
      for (int r = 0; r < kRows; ++r) dots[r][c + step].add(load(a[r] + k), from_b);
    }
  }

  HWY_INLINE void add_runs(const T* const (&a)[kRows], const Stored* const (&b)[kColumns],
                           std::int64_t depth) {
    const auto whole = [](const auto* from) HWY_ATTR { return load_whole<S>(from); };
    std::int64_t k = 0;
    while (k + kSteps * S::kWidth <= depth) {
#pragma GCC unroll 4
      for (int step = 0; step < kSteps; ++step, k += S::kWidth) add(a, b, k, step, whole);
    }
    for (; k < depth; k += S::kWidth) {
      const FirstElements<S> first(std::min<std::int64_t>(S::kWidth, depth - k));
      add(a, b, k, 0, [&](const auto* from) HWY_ATTR { return first.load(from); });
    }
  }

  [[nodiscard]] HWY_INLINE Dot<T> at(int r, int c) const {
    if constexpr (kColumns > 1) return dots[r][c];
    return (dots[r][0] + dots[r][1]) + (dots[r][2] + dots[r][3]);
  }
};

template <class Stored, int kRows, int kColumns>
HWY_NOINLINE HWY_FLATTEN void multiply_tiles(const Block& given) {
  using T = Computed<Stored>;
  const Block block = given;  // stores to out cannot alias a copy
  const T alpha = number_as<T>(block.alpha);
  const T beta = number_as<T>(block.beta);
  const bool reads_out = block.reads_out();
  Prefetcher prefetcher(
      block, 0, block.columns.size,
      block.batch.size * ceil_div(block.columns.size, kColumns) * ceil_div(block.rows.size, kRows));

  for (std::int64_t matrix = 0; matrix < block.batch.size; ++matrix) {
    const T* a = block.operands[kA].as<T>() + matrix * block.batch.strides[kA];
    const Stored* b = block.operands[kB].as<Stored>() + matrix * block.batch.strides[kB];
    T* out = block.operands[kOut].as<T>() + matrix * block.batch.strides[kOut];
    for (std::int64_t column = 0; column < block.columns.size; column += kColumns) {
      for (std::int64_t row = 0; row < block.rows.size; row += kRows) {
        prefetcher.take_turn();
        Dots<Stored, kRows, kColumns> sums{};
        for (std::int64_t term = 0; term < block.summed.size; ++term) {
          // Rows and columns past the end repeat the last one, and are not stored.
          const T* a_rows[kRows];
          const Stored* b_columns[kColumns];
#pragma GCC unroll 4
          for (int r = 0; r < kRows; ++r) {
            a_rows[r] = a + term * block.summed.strides[kA] +
                        std::min(row + r, block.rows.size - 1) * block.rows.strides[kA];
          }
#pragma GCC unroll 4
          for (int c = 0; c < kColumns; ++c) {
            b_columns[c] = b + term * block.summed.strides[kB] +
                           std::min(column + c, block.columns.size - 1) * block.columns.strides[kB];
          }
          sums.add_runs(a_rows, b_columns, block.depth.size);
        }

#pragma GCC unroll 16
        for (int i = 0; i < kRows * kColumns; ++i) {
          const int r = i / kColumns;
          const int c = i % kColumns;
          if (row + r >= block.rows.size || column + c >= block.columns.size) continue;
          T& to = out[(row + r) * block.rows.strides[kOut] +
                      (column + c) * block.columns.strides[kOut]];
          const T product = scaled(alpha, sums.at(r, c).total(block));
          to = reads_out ? product + scaled(beta, to) : product;
        }
      }
    }
  }
}

template <class Stored, int kRows>
void multiply(const Block& block) {
  if constexpr (kRows > 1) {
    if (block.rows.size <= kRows / 2) return multiply<Stored, kRows / 2>(block);
  } else if (block.columns.size == 1) {
    return multiply_tiles<Stored, 1, 1>(block);
  }
  multiply_tiles<Stored, kRows, kChains>(block);
}

Multiply dot_kernel_of_target(DType dtype) {
  return kernel_for(dtype, []<class Stored>(Tag<Stored>) {
    return multiply<Stored, kSumRegisters / kChains / Simd<Computed<Stored>>::kParts>;
  });
}

}  // namespace

}  // namespace warpfuse::cpu::matmul::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warpfuse::cpu::matmul {
HWY_EXPORT(dot_kernel_of_target);

Multiply dot_kernel(DType dtype) { return HWY_DYNAMIC_DISPATCH(dot_kernel_of_target)(dtype); }
}  // namespace warpfuse::cpu::matmul
#endif
