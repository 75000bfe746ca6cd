#include "softmax/cpu/stage.hpp"

#include <algorithm>

#include "core/raw_element.hpp"
#include "cpu/transpose.hpp"

namespace warpfuse::cpu::softmax {
namespace {

/// A tile's elements, in an array or in a buffer.
template <class Element>
struct Grid {
  Element* first;
  std::int64_t line_stride;
  std::int64_t lane_stride;

  [[nodiscard]] Grid transposed() const { return {first, lane_stride, line_stride}; }
};

template <class Element>
Grid<Element> grid_of(const Lines& lines) {
  return {static_cast<Element*>(lines.data), lines.pitch, 1};
}

template <class From, class To, class Convert>
void copy_line(const From* __restrict from, std::int64_t from_stride, To* __restrict to,
               std::int64_t to_stride, std::int64_t count, Convert convert) {
  if (from_stride == 1 && to_stride == 1) {
    for (std::int64_t i = 0; i < count; ++i) to[i] = convert(from[i]);
  } else if (from_stride == 0 && to_stride == 1) {
    std::fill_n(to, count, convert(*from));
  } else {
#pragma GCC unroll 8
    for (std::int64_t i = 0; i < count; ++i) to[i * to_stride] = convert(from[i * from_stride]);
  }
}

template <class From, class To, class Convert>
void convert_grid(Grid<From> from, Grid<To> to, std::int64_t lines, std::int64_t width,
                  Convert convert) {
  if (width < kLeastWidth && width < lines) {
    return convert_grid(from.transposed(), to.transposed(), width, lines, convert);
  }
  for (std::int64_t line = 0; line < lines; ++line) {
    copy_line(from.first + line * from.line_stride, from.lane_stride,
              to.first + line * to.line_stride, to.lane_stride, width, convert);
  }
}

/// `operand` is the one that is read or written, whose lazy sign is applied on the way.
template <class Bits>
void copy_grid(Grid<Bits> from, Grid<Bits> to, std::int64_t lines, std::int64_t width,
               const Operand& operand) {
  if (!operand.negated && std::min(lines, width) >= kTransposeSide<Bits>) {
    if (from.line_stride == 1 && to.lane_stride == 1) {
      return transpose(from.first, from.lane_stride, to.first, to.line_stride, width, lines);
    }
    if (from.lane_stride == 1 && to.line_stride == 1) {
      return transpose(from.first, from.line_stride, to.first, to.lane_stride, lines, width);
    }
  }
  const Bits flip = SignFlip(operand, Operand{})(Bits{0});
  convert_grid(from, to, lines, width, [flip](Bits bits) -> Bits { return bits ^ flip; });
}

}  // namespace

template <class Bits>
auto Stage::grid(const Tile& tile) const {
  return Grid<Bits>{operand_.as<Bits>() + tile.start[slot_], line_stride_, lane_stride_};
}

Lines Stage::buffered(const Tile& tile, DType dtype) {
  const std::int64_t pitch = round_up(tile.width, kLeastWidth);
  // Kernels compute on the padding of a short line too.
  if (tile.width < kLeastWidth) {
    std::fill_n(buffer_.begin(), distinct_lines(tile) * pitch * itemsize(dtype), std::byte{0});
  }
  return {buffer_.data(), dtype, line_stride_ == 0 ? 0 : pitch};
}

Lines Stage::read(const Tile& tile) {
  if (operand_.data == nullptr) return {};
  if (direct(tile)) return in_place(tile);
  const Lines lines = buffered(tile, operand_.dtype);
  visit_unsigned(itemsize(operand_.dtype), [&]<class Bits>(Tag<Bits>) {
    copy_grid(grid<Bits>(tile), grid_of<Bits>(lines), distinct_lines(tile), tile.width, operand_);
  });
  return lines;
}

Lines Stage::read_mask(const Tile& tile) {
  if (operand_.data == nullptr || itemsize(operand_.dtype) == 1) return read(tile);
  const Lines lines = buffered(tile, DType::u8);
  visit_unsigned(itemsize(operand_.dtype), [&]<class Bits>(Tag<Bits>) {
    const auto significant = static_cast<Bits>(significant_bits(operand_.dtype));
    convert_grid(grid<Bits>(tile), grid_of<std::uint8_t>(lines), distinct_lines(tile), tile.width,
                 [significant](Bits bits) -> std::uint8_t { return (bits & significant) != 0; });
  });
  return lines;
}

void Stage::scatter(const Tile& tile, const Lines& lines) const {
  visit_unsigned(itemsize(operand_.dtype), [&]<class Bits>(Tag<Bits>) {
    copy_grid(grid_of<Bits>(lines), grid<Bits>(tile), tile.lines, tile.width, operand_);
  });
}

}  // namespace warpfuse::cpu::softmax
