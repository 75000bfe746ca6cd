#include "softmax/cpu/stage.hpp"

#include <algorithm>

#include "core/raw_element.hpp"
#include "softmax/problems.hpp"

namespace warpfuse::cpu::softmax {
namespace {

/// Calls `f(Tag<Bits>{})` for the unsigned integer of a real dtype's size.
template <class F>
void visit_word(DType dtype, const F& f) {
  visit_bits(itemsize(dtype), [&]<class Bits>(Tag<Bits> tag) {
    if constexpr (std::is_integral_v<Bits>) f(tag);
  });
}

template <class Bits>
auto sign_applier(const Operand& operand) {
  const Bits flip = SignFlip(operand, Operand{})(Bits{0});
  return [flip](Bits bits) { return static_cast<Bits>(bits ^ flip); };
}

template <class From, class To, class Convert>
void copy_line(const From* __restrict from, std::int64_t from_stride, To* __restrict to,
               std::int64_t to_stride, std::int64_t count, Convert convert) {
  if (from_stride == 1 && to_stride == 1) {
    for (std::int64_t i = 0; i < count; ++i) to[i] = convert(from[i]);
  } else if (from_stride == 0) {
    std::fill_n(to, count, convert(*from));
  } else {
#pragma GCC unroll 8
    for (std::int64_t i = 0; i < count; ++i) to[i * to_stride] = convert(from[i * from_stride]);
  }
}

}  // namespace

template <class From, class Convert>
void Stage::gather(const Tile& tile, const Lines& lines, Convert convert) const {
  using To = decltype(convert(From{}));
  const From* first = operand_.as<From>() + tile.start[slot_];
  for (std::int64_t line = 0; line < (lines.pitch == 0 ? 1 : tile.lines); ++line) {
    To* to = Place{line, 0}.in<To>(lines);
    // Kernels compute on the padding of a short line too.
    if (tile.width < kLeastWidth) std::fill_n(to, kLeastWidth, To{0});
    copy_line(first + line * line_stride_, lane_stride_, to, 1, tile.width, convert);
  }
}

Lines Stage::read(const Tile& tile) {
  if (operand_.data == nullptr) return {};
  if (direct(tile)) return in_place(tile);
  const Lines lines = buffered(tile, operand_.dtype);
  visit_word(operand_.dtype, [&]<class Bits>(Tag<Bits>) {
    gather<Bits>(tile, lines, sign_applier<Bits>(operand_));
  });
  return lines;
}

Lines Stage::read_mask(const Tile& tile) {
  if (operand_.data == nullptr) return {};
  if (direct(tile) && itemsize(operand_.dtype) == 1) return in_place(tile);
  const Lines lines = buffered(tile, DType::u8);
  visit_word(operand_.dtype, [&]<class Bits>(Tag<Bits>) {
    const auto significant = static_cast<Bits>(softmax_family::significant_bits(operand_.dtype));
    gather<Bits>(tile, lines, [significant](Bits bits) -> std::uint8_t {
      return (bits & significant) != 0 ? 1 : 0;
    });
  });
  return lines;
}

void Stage::scatter(const Tile& tile, const Lines& lines) const {
  visit_word(operand_.dtype, [&]<class Bits>(Tag<Bits>) {
    Bits* first = operand_.as<Bits>() + tile.start[slot_];
    for (std::int64_t line = 0; line < tile.lines; ++line) {
      copy_line(Place{line, 0}.in<Bits>(lines), 1, first + line * line_stride_, lane_stride_,
                tile.width, sign_applier<Bits>(operand_));
    }
  });
}

}  // namespace warpfuse::cpu::softmax
