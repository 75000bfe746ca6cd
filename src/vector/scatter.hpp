// A scatter that adds in a fixed order, with no atomics. Both back ends take these steps:
//
// 1. Clear `out`.
// 2. Give each index an entry, and sort the entries by key, stably. The values bound for one
//    element of `out` are then a *segment* of neighbouring entries.
// 3. Total each aligned group of 32 entries that lies within one segment, then each group of 32
//    such groups, and so on. However often an index repeats, no one then has many terms to add.
// 4. Whoever has a segment's first entry adds the segment up from the largest groups that fit.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/accumulator.hpp"
#include "core/element_access.hpp"
#include "core/indexer.hpp"
#include "core/integer_math.hpp"
#include "core/promotion.hpp"
#include "core/scratch.hpp"
#include "cuda/sort.hpp"

namespace warpfuse::vector {

/// Each series of values, along `axis`, has a *row* of indices, which other series may share.
struct Scatter {
  /// Besides two offsets, a position has its row's number, its series' and its step along the axis.
  enum Slot : std::uint8_t { kValues, kOut, kRow, kSeries, kStep };
  static constexpr int kGroupLog2 = 5;
  static constexpr int kGroup = 1 << kGroupLog2;

  Operand values;
  Operand indices;
  Operand out;
  std::int64_t length;  ///< of `out` along the axis
  Dim axis;
  Loop series;
  Loop entries;  ///< over the indices, row after row

  [[nodiscard]] bool empty() const { return out_bytes() == 0; }
  [[nodiscard]] std::int64_t out_bytes() const {
    return iteration_count(series) * length * itemsize(out.dtype);
  }
  /// Rows of one index are in order as they come.
  [[nodiscard]] bool needs_sort() const { return axis.size > 1; }
  [[nodiscard]] int key_bits() const {
    return ceil_log2(iteration_count(entries) / axis.size * (length + 1));
  }

  /// Over the groups of a level, or at level 0 over the entries, of every series.
  [[nodiscard]] Loop loop_at(int level) const {
    Loop loop = series;
    loop.push_back({axis.size >> (level * kGroupLog2), axis.strides});
    return folded_in_memory_order(loop, /*operands=*/2);
  }
};

/// A row has a key for each position of `out`, and a last one for the indices out of range.
struct Entries {
  std::uint64_t* keys;
  std::int64_t* steps;
};

class ScatterScratch {
 public:
  ScatterScratch(const Context& context, const Scatter& problem)
      : count_(iteration_count(problem.entries)),
        entries_(context, entries_bytes(count_, problem.needs_sort())),
        totals_(context, totals_bytes(iteration_count(problem.series), problem.axis.size,
                                      problem.values.dtype)) {}

  /// With what a back end may spend on its sort.
  static std::size_t limit(const View& values, const View& indices, int axis) {
    const std::int64_t steps = values.shape[axis];
    if (steps == 0) return 0;
    return workspace_bytes(entries_bytes(indices.size(), steps > 1)) +
           workspace_bytes(totals_bytes(values.size() / steps, steps, values.dtype)) +
           (steps > 1 ? cuda::sort_scratch(indices.size()) : 0);
  }

  /// A sort has a second copy, number 1, to move them to and fro.
  [[nodiscard]] Entries entries(int copy) const {
    return {entries_.as<std::uint64_t>() + 2 * copy * count_,
            entries_.as<std::int64_t>() + (2 * copy + 1) * count_};
  }
  [[nodiscard]] void* totals() const { return totals_.as(); }

 private:
  static std::int64_t entries_bytes(std::int64_t count, bool sorts) {
    return count * (sorts ? 32 : 16);
  }
  static std::int64_t totals_bytes(std::int64_t series, std::int64_t steps, DType stored) {
    return series * (steps / (Scatter::kGroup - 1)) * itemsize(wide_dtype(stored));
  }

  std::int64_t count_;
  Scratch entries_;
  Scratch totals_;
};

/// Step 2, up to the sort.
class EntryWriter {
 public:
  EntryWriter(const Scatter& problem, Entries entries)
      : indices_(problem.indices),
        length_(problem.length),
        by_rows_(problem.axis.size),
        offsets_(folded(problem.entries)),
        entries_(entries) {}

  WARPFUSE_SHARED void operator()(std::int64_t entry) const {
    const std::int64_t offset = offsets_(entry)[0];
    const std::int64_t index = indices_.dtype == DType::i32 ? indices_.as<std::int32_t>()[offset]
                                                            : indices_.as<std::int64_t>()[offset];
    const std::int64_t position = index < 0 ? index + length_ : index;
    const auto [row, step] = by_rows_.divide(entry);
    entries_.keys[entry] =
        row * (length_ + 1) + (position >= 0 && position < length_ ? position : length_);
    entries_.steps[entry] = step;
  }

 private:
  Operand indices_;
  std::int64_t length_;
  Divisor by_rows_;
  Indexer<> offsets_;
  Entries entries_;
};

/// Step 3 for one level, or step 4 at level 0.
template <class Stored>
class SegmentAdder {
 public:
  /// Entries [begin, end) of a row, all bound for `position`.
  struct Segment {
    std::int64_t begin = 0;
    std::int64_t end = 0;
    std::int64_t position = 0;

    [[nodiscard]] WARPFUSE_SHARED bool empty() const { return begin == end; }
  };

  SegmentAdder(const Scatter& problem, Entries sorted, void* totals, int level)
      : values_(problem.values),
        out_(problem.out),
        length_(problem.length),
        axis_(problem.axis),
        series_(iteration_count(problem.series)),
        sorted_(sorted),
        totals_(static_cast<Wide<T>*>(totals)),
        level_(level) {}

  /// What this position of `loop_at(level)` has to add up, which depends only on its row and step.
  [[nodiscard]] WARPFUSE_SHARED Segment segment_at(const Offsets& at) const {
    const std::uint64_t* keys = sorted_.keys + at[Scatter::kRow] * axis_.size;
    const std::int64_t span = std::int64_t{1} << (level_ * Scatter::kGroupLog2);
    const std::int64_t begin = at[Scatter::kStep] * span;
    const std::int64_t position =
        static_cast<std::int64_t>(keys[begin]) - at[Scatter::kRow] * (length_ + 1);
    if (position == length_) return {};
    if (level_ > 0) {
      return keys[begin] == keys[begin + span - 1] ? Segment{begin, begin + span, position}
                                                   : Segment{};
    }
    if (begin > 0 && keys[begin - 1] == keys[begin]) return {};
    return {begin, segment_end(keys, begin), position};
  }

  WARPFUSE_SHARED void add(const Segment& segment, const Offsets& at) const {
    const std::int64_t step = at[Scatter::kStep];
    const Offsets start = advanced(at, axis_.strides, -step);
    Accumulator<T> sum{};
    if (level_ > 0) {
      for (int i = 0; i < Scatter::kGroup; ++i)
        sum.add(term(start, level_ - 1, step * Scatter::kGroup + i));
      *total(start, level_, step) = sum.value();
      return;
    }
    std::int64_t begin = segment.begin;
    std::int64_t end = segment.end;
    for (int level = 0; begin < end; ++level, begin /= Scatter::kGroup, end /= Scatter::kGroup) {
      while (begin < end && begin % Scatter::kGroup != 0) sum.add(term(start, level, begin++));
      while (begin < end && end % Scatter::kGroup != 0) sum.add(term(start, level, --end));
    }
    store(
        out_.as<Stored>() + start[Scatter::kOut] + segment.position * axis_.strides[Scatter::kOut],
        convert<Stored>(out_.apply_signs(sum.value())));
  }

 private:
  using T = Computed<Stored>;

  /// Gallops, because most segments are short.
  WARPFUSE_SHARED std::int64_t segment_end(const std::uint64_t* keys, std::int64_t begin) const {
    const auto belongs = [&](std::int64_t i) { return i < axis_.size && keys[i] == keys[begin]; };
    std::int64_t last = begin;
    std::int64_t leap = 1;
    for (; belongs(last + leap); leap *= 2) last += leap;
    for (leap /= 2; leap > 0; leap /= 2) last += belongs(last + leap) ? leap : 0;
    return last + 1;
  }

  [[nodiscard]] WARPFUSE_SHARED Wide<T>* total(const Offsets& start, int level,
                                               std::int64_t group) const {
    for (int lower = 1; lower < level; ++lower)
      group += axis_.size >> (lower * Scatter::kGroupLog2);
    return totals_ + group * series_ + start[Scatter::kSeries];
  }

  [[nodiscard]] WARPFUSE_SHARED Wide<T> term(const Offsets& start, int level,
                                             std::int64_t i) const {
    if (level > 0) return *total(start, level, i);
    const std::int64_t step = sorted_.steps[start[Scatter::kRow] * axis_.size + i];
    return values_.apply_signs(convert<Wide<T>>(load(
        values_.as<Stored>() + start[Scatter::kValues] + step * axis_.strides[Scatter::kValues])));
  }

  Operand values_;
  Operand out_;
  std::int64_t length_;
  Dim axis_;
  std::int64_t series_;
  Entries sorted_;
  Wide<T>* totals_;
  int level_;
};

/// Steps 3 and 4, as calls of `pass(adder, loop)`.
template <class Pass>
void add_segments(const Scatter& problem, Entries sorted, void* totals, const Pass& pass) {
  visit_inexact(problem.values.dtype, [&]<class Stored>(Tag<Stored>) {
    const auto run = [&](int level) {
      pass(SegmentAdder<Stored>(problem, sorted, totals, level), problem.loop_at(level));
    };
    for (int level = 1; problem.axis.size >> (level * Scatter::kGroupLog2) > 0; ++level) run(level);
    run(0);
  });
}

}  // namespace warpfuse::vector
