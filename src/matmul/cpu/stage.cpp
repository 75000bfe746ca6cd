#include "matmul/cpu/stage.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <type_traits>
#include <utility>

#include "core/promotion.hpp"
#include "cpu/runs.hpp"
#include "cpu/transpose.hpp"
#include "matmul/cpu/kernels.hpp"

namespace warpfuse::cpu::matmul {
namespace {

constexpr int kBuffer = 0;
constexpr int kArray = 1;

/// Fewer elements than this are not worth a call of `transpose`.
constexpr std::int64_t kSmallestTranspose = 64;

struct Axis {
  std::int64_t size = 1;
  std::int64_t from = 0;
  std::int64_t to = 0;
};

/// Two matrix axes, the sum's and the batch's; innermost first.
using Box = std::array<Axis, 4>;

/// Calls `copy(from, to)` at the start of each plane of the two innermost axes.
template <class Bits, class Copy>
void for_each_plane(const Bits* from, Bits* to, const Box& box, const Copy& copy) {
  for (std::int64_t j = 0; j < box[3].size; ++j) {
    for (std::int64_t i = 0; i < box[2].size; ++i) {
      copy(from + i * box[2].from + j * box[3].from, to + i * box[2].to + j * box[3].to);
    }
  }
}

/// Does nothing, and says so, unless the two sides are contiguous along different axes.
template <class Bits>
bool copy_by_transposing(const Bits* from, Bits* to, const Box& given) {
  Box box = given;
  const auto read = std::ranges::find(box, 1, &Axis::from);
  if (read == box.end()) return false;
  std::swap(box[0], *read);
  const auto written = std::ranges::find(box.begin() + 1, box.end(), 1, &Axis::to);
  if (written == box.end()) return false;
  std::swap(box[1], *written);
  if (std::min(box[0].size, box[1].size) < kTransposeSide<Bits> ||
      box[0].size * box[1].size < kSmallestTranspose) {
    return false;
  }
  for_each_plane(from, to, box, [&](const Bits* source, Bits* target) {
    transpose(source, box[1].from, target, box[0].to, box[1].size, box[0].size);
  });
  return true;
}

template <class Bits>
void copy_box(const void* source, void* target, Box box) {
  const auto* from = static_cast<const Bits*>(source);
  auto* to = static_cast<Bits*>(target);
  if constexpr (std::is_integral_v<Bits>) {
    if (copy_by_transposing(from, to, box)) return;
  }
  if (box[0].size < kShortRun / 2) {
    std::swap(box[0], *std::ranges::max_element(box, {}, &Axis::size));
  }
  const Axis run = box[0];
  const Axis runs = box[1];
  for_each_plane(from, to, box, [=](const Bits* next, Bits* place) {
    for (std::int64_t j = 0; j < runs.size; ++j, next += runs.from, place += runs.to) {
      if (run.from == 1 && run.to == 1) {
        std::memcpy(place, next, run.size * sizeof(Bits));
        continue;
      }
#pragma GCC unroll 4
      for (std::int64_t i = 0; i < run.size; ++i) {
        std::memcpy(place + i * run.to, next + i * run.from, sizeof(Bits));
      }
    }
  });
}

/// `from_side` is kBuffer or kArray.
void copy(const void* from, void* to, const Loop& loop, int from_side, DType dtype) {
  Box box;
  for (int i = 0; i < loop.size(); ++i) {
    box[i] = {loop[i].size, loop[i].strides[from_side], loop[i].strides[1 - from_side]};
  }
  switch (itemsize(dtype)) {
    case 2:
      return copy_box<std::uint16_t>(from, to, box);
    case 4:
      return copy_box<std::uint32_t>(from, to, box);
    case 8:
      return copy_box<std::uint64_t>(from, to, box);
    default:
      return copy_box<Complex<double>>(from, to, box);
  }
}

bool is_one_run(const Loop& loop) { return loop.size() == 1 && loop[0].strides[kArray] == 1; }

}  // namespace

Stage::Stage(Block& block, Slot slot, Staging staging, void* buffer)
    : array_(block.operands[slot]), buffer_(buffer) {
  const auto lay_out = [&](Dim& dim) {
    loop_.push_back({dim.size, {elements_, dim.strides[slot]}});
    dim.strides[slot] = elements_;
    elements_ *= dim.size;
  };
  Dim& down = slot == kB ? block.depth : block.rows;
  Dim& across = slot == kA ? block.depth : block.columns;
  const bool down_is_inner = staging == (slot == kB ? Staging::along_depth : Staging::along_rows);
  Dim& inner = down_is_inner ? down : across;
  Dim& outer = down_is_inner ? across : down;
  // Matrices that must be transposed go side by side, so that a dense batch is one transposition.
  const bool transposes = outer.strides[slot] == 1 && inner.strides[slot] != 1;
  lay_out(inner);
  if (!transposes) lay_out(outer);
  for (Dim* dim : {&block.summed, &block.batch}) {
    if (dim->strides[slot] != 0) lay_out(*dim);
  }
  if (transposes) lay_out(outer);
  loop_ = folded(loop_);
  block.operands[slot].data = buffer;
  block.operands[slot].dtype = compute_dtype(array_.dtype);
}

void Stage::fill() const {
  if (itemsize(array_.dtype) > 2) return copy(array_.data, buffer_, loop_, kArray, array_.dtype);
  Operand halves = array_;
  if (!is_one_run(loop_)) {
    halves.data = static_cast<std::uint16_t*>(buffer_) + elements_;
    copy(array_.data, halves.data, loop_, kArray, array_.dtype);
  }
  half_conversions().widen(halves, elements_, static_cast<float*>(buffer_));
}

void Stage::drain() const {
  if (itemsize(array_.dtype) == 2) {
    const auto* floats = static_cast<const float*>(buffer_);
    if (is_one_run(loop_)) return half_conversions().round(floats, elements_, array_);
    half_conversions().round(floats, elements_, {buffer_, array_.dtype});
  }
  copy(buffer_, array_.data, loop_, kBuffer, array_.dtype);
}

}  // namespace warpfuse::cpu::matmul
