// Moves tiles between the caller's arrays and dense rows of the computing type.
#include <algorithm>
#include <array>

#include "core/raw_element.hpp"
#include "cpu/conversions.hpp"
#include "pair_attention/cpu/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pair_attention/cpu/move_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/floats-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace warpfuse::cpu::pair::HWY_NAMESPACE {
namespace {

using namespace cpu::HWY_NAMESPACE;

template <class T>
class Moves {
  using S = Simd<T>;
  static constexpr std::int64_t kLanes = S::kLanes;

 public:
  static void read(const Matrix& from, Extent extent, Rows<T> to) {
    clear_padding(extent, to);
    if (has_dense_rows(from, extent.columns)) return read_dense(from, extent, to);
    if (has_dense_rows(from.transposed(), extent.rows) && extent.columns >= kLanes) {
      return read_transposed(from, extent, to);
    }
    const auto convert = conversions_of<T>().read;
    for (std::int64_t row = 0; row < extent.rows; ++row) {
      convert(from.elements, row * from.row_stride, from.column_stride, extent.columns, to[row]);
    }
  }

  static void read_mask(const Matrix& from, Extent extent, Rows<T> to) {
    clear_padding(extent, to);
    visit_unsigned(itemsize(from.elements.dtype), [&]<class Bits>(Tag<Bits>) HWY_ATTR {
      const auto significant = static_cast<Bits>(significant_bits(from.elements.dtype));
      const std::int64_t stride = from.column_stride;
      for (std::int64_t row = 0; row < extent.rows; ++row) {
        const Bits* HWY_RESTRICT flags = &from.at<Bits>(row, 0);
        T* HWY_RESTRICT keeps = to[row];
        for (std::int64_t i = 0; i < extent.columns; ++i) {
          keeps[i] = static_cast<int>((flags[i * stride] & significant) != 0);
        }
      }
    });
  }

  static void write(Rows<T> from, Extent extent, const Matrix& to) {
    if (has_dense_rows(to, extent.columns)) {
      return for_each_vector(to, extent,
                             [from](auto* stored, std::int64_t row, std::int64_t column) HWY_ATTR {
                               store_rounded(S::load(from[row] + column), S::kTag, stored);
                             });
    }
    const auto convert = conversions_of<T>().write;
    for (std::int64_t row = 0; row < extent.rows; ++row) {
      convert(from[row], extent.columns, to.elements, row * to.row_stride, to.column_stride);
    }
  }

  static void add(Rows<T> from, Extent extent, Rows<T> to) {
    for (std::int64_t row = 0; row < extent.rows; ++row) {
      const T* HWY_RESTRICT terms = from[row];
      T* HWY_RESTRICT sums = to[row];
      for (std::int64_t i = 0; i < extent.columns; ++i) sums[i] += terms[i];
    }
  }

 private:
  static bool has_dense_rows(const Matrix& matrix, std::int64_t columns) {
    return matrix.column_stride == 1 && columns >= kLanes && !matrix.elements.negated &&
           (matrix.elements.dtype == DType::f64) == std::is_same_v<T, double>;
  }

  static HWY_INLINE void clear_padding(Extent extent, Rows<T> to) {
    const std::int64_t whole = extent.columns & -kLanes;
    if (whole == extent.columns) return;
    for (std::int64_t row = 0; row < extent.rows; ++row) S::store(S::zero(), to[row] + whole);
  }

  /// Calls `f(stored, row, column)`. A row's last vector moves back to overlap the one before.
  template <class F>
  static HWY_INLINE void for_each_vector(const Matrix& matrix, Extent extent, const F f) {
    const auto walk = [&]<class Stored>(Stored* line) HWY_ATTR {
      const std::int64_t stride = matrix.row_stride;
      const std::int64_t last = extent.columns - kLanes;
      for (std::int64_t row = 0, rows = extent.rows; row < rows; ++row, line += stride) {
        for (std::int64_t column = 0; column < last; column += kLanes) {
          f(line + column, row, column);
        }
        f(line + last, row, last);
      }
    };
    const Operand& elements = matrix.elements;
    if constexpr (std::is_same_v<T, float>) {
      if (elements.dtype == DType::f16) return walk(elements.as<Half>());
      if (elements.dtype == DType::bf16) return walk(elements.as<BFloat16>());
    }
    walk(elements.as<T>());
  }

  static void read_dense(const Matrix& from, Extent extent, Rows<T> to) {
    for_each_vector(from, extent,
                    [to](const auto* stored, std::int64_t row, std::int64_t column)
                        HWY_ATTR { S::store(load_widened(S::kTag, stored), to[row] + column); });
  }

  /// In squares, the last of which move back to overlap their neighbours.
  static void read_transposed(const Matrix& from, Extent extent, Rows<T> to) {
    constexpr std::int64_t kSide = kTileQueries;
    HWY_ALIGN std::array<T, kSide * kSide> buffer;
    const Extent square{std::min(extent.columns, kSide), std::min(extent.rows, kSide)};
    for (std::int64_t i = 0; i < extent.rows; i += kSide) {
      for (std::int64_t j = 0; j < extent.columns; j += kSide) {
        const std::int64_t row = std::min(i, extent.rows - square.columns);
        const std::int64_t column = std::min(j, extent.columns - square.rows);
        read_dense(from.from(row, column).transposed(), square, {buffer.data(), kSide});
        transpose_rows<T>({buffer.data(), kSide}, square, to.from(row, column));
      }
    }
  }
};

template <class T>
constexpr MoveKernels<T> kMoves{Simd<T>::kLanes, Moves<T>::read, Moves<T>::read_mask,
                                Moves<T>::write, Moves<T>::add};

}  // namespace

PerReal<MoveKernels> move_table() { return {kMoves<float>, kMoves<double>}; }

}  // namespace warpfuse::cpu::pair::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warpfuse::cpu::pair {
WARPFUSE_DISPATCH_TABLE(move_kernels, move_table)
}  // namespace warpfuse::cpu::pair
#endif
