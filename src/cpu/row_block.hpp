// Several short rows as one block, so that a kernel is called once for them all.
#pragma once

#include <cstdint>

#include "cpu/block.hpp"
#include "cpu/rows.hpp"
#include "cpu/runs.hpp"

namespace warpfuse::cpu {

/// One operand's part in a block of rows.
struct RowLayout {
  RowLayout(const Dim& along, const Dim& between, int slot)
      : length(along.size), stride(along.strides[slot]), pitch(between.strides[slot]) {}

  [[nodiscard]] bool is_one_run() const { return pitch == length * stride; }

  std::int64_t length;
  std::int64_t stride;
  std::int64_t pitch;
};

/// The rows of one call must together fit in the capacity.
template <class T, int kCapacity = kBlockLength<T>>
class RowBlock {
 public:
  RowBlock(const Operand& operand, const RowLayout& layout)
      : operand_(operand), layout_(layout), direct_(is_dense<T>(operand, layout.stride)) {}

  /// Not if very short rows would each have to be converted on their own.
  static bool is_cheap(const Operand& operand, const RowLayout& layout) {
    return operand.data == nullptr || is_dense<T>(operand, layout.stride) || layout.is_one_run() ||
           layout.pitch == 0 || layout.length >= kShortRun;
  }

  /// Null for an absent operand.
  Rows<const T> read(std::int64_t offset, std::int64_t rows) {
    if (operand_.data == nullptr) return {};
    if (direct_) return {operand_.as<T>() + offset, layout_.pitch};
    const bool repeats = layout_.pitch == 0;
    for_each_run(offset, repeats ? 1 : rows, [&](std::int64_t at, std::int64_t count, T* run) {
      if (!repeats && !layout_.is_one_run() && layout_.stride == 1) {
        prefetch_run(operand_.advanced(at + 2 * layout_.pitch).data,
                     count * itemsize(operand_.dtype));
      }
      conversions_of<T>().read(operand_, at, layout_.stride, count, run);
    });
    return {buffer_.data(), repeats ? 0 : layout_.length};
  }

  /// `fill(Rows<T>)` produces the values.
  template <class Fill>
  void write(std::int64_t offset, std::int64_t rows, Fill&& fill) {
    if (direct_) return fill(Rows<T>{operand_.as<T>() + offset, layout_.pitch});
    fill(Rows<T>{buffer_.data(), layout_.length});
    for_each_run(offset, rows, [&](std::int64_t at, std::int64_t count, const T* run) {
      conversions_of<T>().write(run, count, operand_, at, layout_.stride);
    });
  }

 private:
  template <class F>
  void for_each_run(std::int64_t offset, std::int64_t rows, const F& f) {
    if (layout_.is_one_run()) return f(offset, rows * layout_.length, buffer_.data());
    for (std::int64_t row = 0; row < rows; ++row) {
      f(offset + row * layout_.pitch, layout_.length, &buffer_[row * layout_.length]);
    }
  }

  Operand operand_;
  RowLayout layout_;
  bool direct_;
  alignas(kCacheLine) std::array<T, kCapacity> buffer_;
};

}  // namespace warpfuse::cpu
