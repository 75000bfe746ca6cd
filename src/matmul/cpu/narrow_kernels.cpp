// The row kernel for the usual small product, without the options that cost as much as its sums. A
// tile of registers spans whole rows. In place of masks, which are slow before AVX-512, the last
// vector of a row and the last tile of a matrix move back over the ones before them.
#include <algorithm>
#include <array>
#include <utility>

#include "matmul/cpu/kernels.hpp"
#include "matmul/cpu/prefetch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "matmul/cpu/narrow_kernels.cpp"
#include <hwy/foreach_target.h>

#include "matmul/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace warpfuse::cpu::matmul::HWY_NAMESPACE {
namespace {

constexpr int kMostVectors = 4;
/// Of a tile, by its vectors: what sixteen registers hold beside the factors.
constexpr std::array<int, kMostVectors + 1> kMostRows{0, 8, 6, 4, 3};

template <class T, int kLanes, int kVectors, int kRows>
void multiply_narrow(const Block& given) {
  const hn::CappedTag<T, kLanes> tag;
  using Vec = hn::Vec<decltype(tag)>;
  const Block block = given;  // stores to out cannot alias a copy
  const T alpha = number_as<T>(block.alpha);
  const std::int64_t last_row = block.rows.size - kRows;
  const auto column_of = [&](int v) {
    return v + 1 < kVectors || v == 0 ? v * kLanes : block.columns.size - kLanes;
  };
  Prefetcher prefetcher(block, 0, block.columns.size,
                        ceil_div(block.rows.size, kRows) * block.batch.size);

  const T* a = block.operands[kA].as<T>();
  const T* b = block.operands[kB].as<T>();
  T* out = block.operands[kOut].as<T>();
  for (std::int64_t matrix = block.batch.size; matrix > 0; --matrix) {
    for (std::int64_t row = 0;; row = std::min(row + kRows, last_row)) {
      prefetcher.take_turn();
      Vec sums[kRows * kVectors];
#pragma GCC unroll 16
      for (Vec& sum : sums) sum = hn::Zero(tag);
      const T* a_column = a + row * block.rows.strides[kA];
      const T* b_row = b;
      std::int64_t k = block.depth.size;
      do {
        // The fewer of the factors' vectors are the ones that stay in registers.
        constexpr bool kHoldsB = kVectors <= kRows;
#pragma GCC unroll 16
        for (int i = 0; i < kRows * kVectors; ++i) {
          const int r = kHoldsB ? i / kVectors : i % kRows;
          const int v = kHoldsB ? i % kVectors : i / kRows;
          Vec& sum = sums[r * kVectors + v];
          sum = hn::MulAdd(hn::Set(tag, a_column[r * block.rows.strides[kA]]),
                           hn::LoadU(tag, b_row + column_of(v)), sum);
        }
        a_column += block.depth.strides[kA];
        b_row += block.depth.strides[kB];
      } while (--k > 0);

      if (HWY_UNLIKELY(alpha != 1)) {
#pragma GCC unroll 16
        for (Vec& sum : sums) sum *= hn::Set(tag, alpha);
      }
      T* to = out + row * block.rows.strides[kOut];
#pragma GCC unroll 16
      for (int i = 0; i < kRows * kVectors; ++i) {
        hn::StoreU(sums[i], tag, to + column_of(i % kVectors));
        if (i % kVectors == kVectors - 1) to += block.rows.strides[kOut];
      }
      if (row == last_row) break;
    }
    a += block.batch.strides[kA];
    b += block.batch.strides[kB];
    out += block.batch.strides[kOut];
  }
}

/// The height that covers the rows in the fewest cycles. A cycle has two products and two loads,
/// of which a vector across cache lines takes both, and a step waits four for the one before.
int rows_of_tile(std::int64_t rows, int vectors) {
  const auto half_cycles = [&](int height) {
    return ceil_div(rows, height) * std::max({height * vectors, height + 2 * vectors, 8});
  };
  int best = 1;
  for (int height = 2; height <= std::min<std::int64_t>(rows, kMostRows[vectors]); ++height) {
    if (half_cycles(height) < half_cycles(best)) best = height;
  }
  return best;
}

template <class T, int kLanes, int kVectors>
Multiply kernel_for_rows(std::int64_t rows) {
  static constexpr auto kKernels = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array<Multiply, sizeof...(I)>{multiply_narrow<T, kLanes, kVectors, I + 1>...};
  }
  (std::make_integer_sequence<int, kMostRows[kVectors]>{});
  return kKernels[rows_of_tile(rows, kVectors) - 1];
}

template <class T, int kLanes = Simd<T>::kLanes>
Multiply kernel_for_sides(std::int64_t rows, std::int64_t columns) {
  if constexpr (kLanes > 1) {
    if (columns < kLanes) return kernel_for_sides<T, kLanes / 2>(rows, columns);
    if (columns == kLanes) return kernel_for_rows<T, kLanes, 1>(rows);
    if (columns <= 2 * kLanes) return kernel_for_rows<T, kLanes, 2>(rows);
    if constexpr (kLanes == Simd<T>::kLanes) {
      if (columns <= 3 * kLanes) return kernel_for_rows<T, kLanes, 3>(rows);
      if (columns <= kMostVectors * kLanes) return kernel_for_rows<T, kLanes, kMostVectors>(rows);
    }
  }
  return nullptr;
}

Multiply narrow_kernel_of_target(DType dtype, std::int64_t rows, std::int64_t columns) {
  // AVX-512's masks cost nothing, and its row kernel has twice the registers.
  if constexpr (kSumRegisters == 8) {
    if (dtype == DType::f32) return kernel_for_sides<float>(rows, columns);
    if (dtype == DType::f64) return kernel_for_sides<double>(rows, columns);
  }
  return nullptr;
}

}  // namespace
}  // namespace warpfuse::cpu::matmul::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warpfuse::cpu::matmul {
HWY_EXPORT(narrow_kernel_of_target);

Multiply narrow_kernel(DType dtype, std::int64_t rows, std::int64_t columns) {
  return HWY_DYNAMIC_DISPATCH(narrow_kernel_of_target)(dtype, rows, columns);
}
}  // namespace warpfuse::cpu::matmul
#endif
