// One tile of a bias's gradient, while the tiles that share it are added up.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/accumulator.hpp"
#include "cpu/cache.hpp"
#include "cpu/conversions.hpp"
#include "softmax/cpu/kernels.hpp"
#include "softmax/problems.hpp"

namespace warpfuse::cpu::softmax {

/// Kernels add to the recent sums. Every few tiles those move into the totals, and what that
/// rounds off stays behind, so the error does not grow with the number of tiles.
template <class Stored>
class BiasSums {
  using T = Computed<Stored>;
  static constexpr int kSlot = softmax_family::Backward::kGradBias;
  static constexpr std::int64_t kTilesBetweenCarries = 16;

 public:
  /// No tile that is added may be larger than `shape`.
  BiasSums(const Tiling& tiling, const Tile& shape)
      : tiling_(tiling),
        shape_(shape),
        pitch_(round_up(shape.width, kLeastWidth)),
        count_(shape.lines * pitch_) {
    std::fill_n(recent_.begin(), count_, 0);
    std::fill_n(totals_.begin(), count_, 0);
  }

  /// Where to add one more tile.
  Lines next() {
    if (++tiles_ % kTilesBetweenCarries == 0) carry();
    return {recent_.data(), kDTypeOf<T>, pitch_};
  }

  /// Rounds once. With `add_rows`, the tile's own rows share the gradient's elements too.
  void write(const Operand& gradient, bool add_rows) {
    carry();
    const auto convert = conversions_of<T>().write;
    const std::int64_t start = shape_.start[kSlot];
    const std::int64_t line_stride = tiling_.line_strides()[kSlot];
    const std::int64_t lane_stride = tiling_.lane_strides()[kSlot];
    if (!add_rows) {
      for (std::int64_t line = 0; line < shape_.lines; ++line) {
        convert(&totals_[line * pitch_], shape_.width, gradient, start + line * line_stride,
                lane_stride);
      }
    } else if (tiling_.across()) {
      add_up_rows(shape_.width, 1, shape_.lines, pitch_);
      convert(recent_.data(), shape_.lines, gradient, start, line_stride);
    } else {
      add_up_rows(shape_.lines, pitch_, shape_.width, 1);
      convert(recent_.data(), shape_.width, gradient, start, lane_stride);
    }
  }

 private:
  void carry() {
    std::get<BackwardKernels<Stored>>(backward_kernels())
        .carry(recent_.data(), totals_.data(), count_);
  }

  /// Into the start of `recent_`.
  void add_up_rows(std::int64_t rows, std::int64_t row_stride, std::int64_t length,
                   std::int64_t stride) {
    for (std::int64_t i = 0; i < length; ++i) {
      Accumulator<T> sum{};
      for (std::int64_t row = 0; row < rows; ++row) sum.add(totals_[row * row_stride + i * stride]);
      recent_[i] = sum.value();
    }
  }

  const Tiling& tiling_;
  Tile shape_;
  std::int64_t pitch_;
  std::int64_t count_;
  std::int64_t tiles_ = 0;
  alignas(kCacheLine) std::array<T, kTileBytes / sizeof(T)> recent_;
  alignas(kCacheLine) std::array<T, kTileBytes / sizeof(T)> totals_;
};

}  // namespace warpfuse::cpu::softmax
