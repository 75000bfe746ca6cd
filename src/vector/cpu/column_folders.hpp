// What the reduction engine does with neighbouring rows that lie closer in memory than their own
// elements. A *line* holds one element of each, so that they are the *columns* of a panel of lines.
//
// `fold` reduces each column of a panel. Its results then either are the answer, and `write` stores
// them, or join those of other panels through `merge_into`.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "cpu/row_block.hpp"
#include "vector/cpu/kernels.hpp"
#include "vector/cpu/results.hpp"
#include "vector/cpu/term_blocks.hpp"
#include "vector/problems.hpp"

namespace warpfuse::cpu {

/// Few enough that a compensated sum in floats is as good as one in doubles.
inline constexpr std::int64_t kMostLines = 2048;

/// A panel's operands, as many lines at a time as their buffers hold.
template <class T>
struct Lines {
  static constexpr int kCapacity = kLinesInTree * kBlockLength<T>;

  template <class Element = T>
  [[nodiscard]] RowBlock<Element, kCapacity> of(const Operand& operand, int slot) const {
    return {operand, {columns, lines, slot}};
  }

  /// Calls `f(offsets, first line, lines)`.
  template <class F>
  void for_each(const Offsets& start, const F& f) const {
    const std::int64_t most = kBlockLength<T> / columns.size * kLinesInTree;
    for (std::int64_t line = 0; line < lines.size; line += most) {
      f(advanced(start, lines.strides, line), line, std::min(most, lines.size - line));
    }
  }

  Dim lines;
  Dim columns;
};

/// Weight is T only if the weights are complex.
template <class T, class Weight>
class ColumnSums {
  using Reduction = vector::Reduction;

 public:
  static constexpr int kFewestColumns = 2;

  explicit ColumnSums(const Reduction& problem) : problem_(problem) {}

  void fold(const Offsets& start, const Lines<T>& panel) {
    const std::int64_t count = panel.columns.size;
    std::fill_n(sums_.begin(), count, T{});
    std::fill_n(errors_.begin(), count, T{});
    TermRowBlocks<T, Lines<T>::kCapacity> blocks(problem_, panel.columns, panel.lines);
    panel.for_each(start, [&](const Offsets& at, std::int64_t /*first*/, std::int64_t lines) {
      const TermRows<T> terms = blocks.read(at, lines);
      if (problem_.w.data != nullptr) return add_quotients(terms, panel, at, lines);
      kernels_.add_lines(terms, lines, count, sums_.data(), errors_.data());
    });
    kernels_.add_errors(errors_.data(), count, sums_.data());
  }

  void write(const Offsets& first_row, const Dim& columns) const {
    conversions_of<T>().write(sums_.data(), columns.size, problem_.value,
                              first_row[Reduction::kValue], columns.strides[Reduction::kValue]);
  }

  void merge_into(std::int64_t count, Accumulator<T>* states) const {
    for (std::int64_t i = 0; i < count; ++i) states[i].add(sums_[i]);
  }

 private:
  void add_quotients(const TermRows<T>& terms, const Lines<T>& panel, const Offsets& at,
                     std::int64_t lines) {
    const std::int64_t count = panel.columns.size;
    auto w_block = panel.template of<Weight>(problem_.w, Reduction::kW);
    const Rows<const Weight> w = w_block.read(at[Reduction::kW], lines);
    std::array<T, Lines<T>::kCapacity> quotients;
    for (std::int64_t line = 0; line < lines; ++line) {
      divide_terms({terms.x[line], terms.y[line], nullptr, terms.conjugate_x}, w[line], count,
                   &quotients[line * count]);
    }
    kernels_.add_lines({{quotients.data(), count}, {}, false}, lines, count, sums_.data(),
                       errors_.data());
  }

  const Reduction& problem_;
  const ColumnKernels<T>& kernels_ = std::get<ColumnKernels<T>>(column_kernels());
  alignas(kCacheLine) std::array<T, kBlockLength<T>> sums_;
  alignas(kCacheLine) std::array<T, kBlockLength<T>> errors_;
};

template <class Order>
class ColumnPeaks {
  using Reduction = vector::Reduction;
  using T = typename Order::Value;

 public:
  static constexpr int kFewestColumns = 4;

  explicit ColumnPeaks(const Reduction& problem) : problem_(problem) {}

  void fold(const Offsets& start, const Lines<T>& panel) {
    const std::int64_t count = panel.columns.size;
    std::fill_n(keys_.begin(), count, Order::key(Order::worst()));
    std::fill_n(places_.begin(), count, 0);
    auto x = panel.of(problem_.x, Reduction::kX);
    panel.for_each(start, [&](const Offsets& at, std::int64_t first, std::int64_t lines) {
      kernels_.across(x.read(at[Reduction::kX], lines), first, lines, count, keys_.data(),
                      places_.data());
    });
    first_index_ = start[Reduction::kIndex];
    index_step_ = panel.lines.strides[Reduction::kIndex];
  }

  void write(const Offsets& first_row, const Dim& columns) const {
    write_results(problem_, first_row, columns, [this](std::int64_t i) { return peak(i); });
  }

  void merge_into(std::int64_t count, vector::Peak<Order>* states) const {
    for (std::int64_t i = 0; i < count; ++i) states[i].merge(peak(i));
  }

 private:
  [[nodiscard]] vector::Peak<Order> peak(std::int64_t column) const {
    return {keys_[column], first_index_ + places_[column] * index_step_};
  }

  const Reduction& problem_;
  const OrderKernels<Order>& kernels_ = order_kernels<Order>();
  std::int64_t first_index_ = 0;
  std::int64_t index_step_ = 0;
  alignas(kCacheLine) std::array<typename Order::Key, kBlockLength<T>> keys_;
  alignas(kCacheLine) std::array<typename OrderKernels<Order>::Place, kBlockLength<T>> places_;
};

}  // namespace warpfuse::cpu
