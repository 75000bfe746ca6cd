// Kernels use an operand where it lies if its lines are dense. Any other layout, a lazy sign or a
// mask that is not in bytes passes through a buffer, one tile at a time.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/operand.hpp"
#include "cpu/cache.hpp"
#include "softmax/cpu/kernels.hpp"
#include "softmax/cpu/tiling.hpp"

namespace warpfuse::cpu::softmax {

/// The tiles of one operand, which may be absent.
class Stage {
 public:
  Stage(const Tiling& tiling, const Operand& operand, int slot)
      : operand_(operand),
        slot_(slot),
        line_stride_(tiling.line_strides()[slot]),
        lane_stride_(tiling.lane_strides()[slot]) {}

  Lines read(const Tile& tile);
  /// As bytes that are nonzero where the mask is. They never share memory with a result.
  Lines read_mask(const Tile& tile);

  /// `fill(const Lines&)` produces the values.
  template <class Fill>
  void write(const Tile& tile, const Fill& fill) {
    if (operand_.data == nullptr) return fill(Lines{});
    if (direct(tile)) return fill(in_place(tile));
    const Lines lines = buffered(tile, operand_.dtype);
    fill(lines);
    scatter(tile, lines);
  }

 private:
  [[nodiscard]] bool direct(const Tile& tile) const {
    return lane_stride_ == 1 && !operand_.negated && tile.width >= kLeastWidth;
  }
  [[nodiscard]] Lines in_place(const Tile& tile) const {
    return {operand_.advanced(tile.start[slot_]).data, operand_.dtype, line_stride_,
            tile.ahead[slot_]};
  }
  /// A line that repeats is held once.
  [[nodiscard]] std::int64_t distinct_lines(const Tile& tile) const {
    return line_stride_ == 0 ? 1 : tile.lines;
  }
  template <class Bits>
  [[nodiscard]] auto grid(const Tile& tile) const;

  Lines buffered(const Tile& tile, DType dtype);
  void scatter(const Tile& tile, const Lines& lines) const;

  Operand operand_;
  int slot_;
  std::int64_t line_stride_;
  std::int64_t lane_stride_;
  alignas(kCacheLine) std::array<std::byte, kTileBytes> buffer_;
};

}  // namespace warpfuse::cpu::softmax
