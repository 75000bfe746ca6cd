// The CPU's reduction engine.
//
// A task takes some rows and one *split*, a range of the reduced positions. SIMD runs along a row,
// or across neighbouring rows when those lie closer in memory. Long rows have several splits, whose
// states are merged in order afterwards.
#include <algorithm>
#include <array>

#include "core/dispatch.hpp"
#include "core/scratch.hpp"
#include "cpu/parallel.hpp"
#include "cpu/runs.hpp"
#include "vector/cpu/column_folders.hpp"
#include "vector/cpu/results.hpp"
#include "vector/cpu/row_folders.hpp"
#include "vector/cpu/short_rows.hpp"
#include "vector/problems.hpp"
#include "vector/reducers.hpp"

namespace warpfuse::cpu {
namespace {

using vector::Reduction;

/// Offsets of a row's element. The index counts from the row's start, not from where it is stored.
Offsets element_at(const Offsets& row, const Offsets& position) {
  Offsets at = advanced(row, position);
  at[Reduction::kIndex] = position[Reduction::kIndex];
  return at;
}

template <class RowFolder, class ColumnFolder>
class Engine {
  using T = typename RowFolder::Value;
  using State = typename RowFolder::State;
  static constexpr std::int64_t kTask = kTaskBytes / sizeof(T);
  /// Across rows, a split is long enough that its states are small beside its input.
  static constexpr std::int64_t kLeastSplitAcross = 256;

 public:
  explicit Engine(const Reduction& problem)
      : problem_(problem), rows_(problem.kept), positions_(with_long_runs(problem.reduced)) {
    const std::int64_t extent = positions_.positions();
    const std::int64_t neighbours = problem.kept[0].size;
    across_ = runs_across_rows(extent, neighbours, problem.along_columns()) || has_cheap_lines();

    // Two tasks' worth is folded in about the time that it takes to start the threads.
    const bool is_small = rows_.positions() * extent < 3 * kTask;
    const std::int64_t task = is_small ? 3 * kTask : kTask;
    const std::int64_t width = across_ ? std::min<std::int64_t>(neighbours, kBlockLength<T>) : 1;
    const std::int64_t affordable = vector::reduction_scratch_limit(rows_.positions() * extent) /
                                    (rows_.positions() * static_cast<std::int64_t>(sizeof(State)));
    split_length_ = std::max({task / width, across_ ? kLeastSplitAcross : 1,
                              ceil_div(extent, std::max<std::int64_t>(affordable, 1))});
    splits_ = std::max<std::int64_t>(ceil_div(extent, split_length_), 1);
    rows_per_task_ = round_up(ceil_div(task, std::max<std::int64_t>(extent, 1)), width);
  }

  void run(const Context& context) const {
    const std::int64_t rows = rows_.positions();
    const Scratch scratch(
        context, splits_ > 1 ? rows * splits_ * static_cast<std::int64_t>(sizeof(State)) : 0);
    auto* partials = scratch.as<State>();
    parallel_for(ceil_div(rows, rows_per_task_) * splits_, [&](std::int64_t task) {
      run_task(task / splits_ * rows_per_task_, task % splits_, partials);
    });
    if (partials != nullptr) merge_splits(partials);
  }

 private:
  /// Even a few columns go faster together, unless each line must be converted on its own.
  [[nodiscard]] bool has_cheap_lines() const {
    return problem_.along_columns() && problem_.w.data == nullptr &&
           problem_.kept[0].size >= ColumnFolder::kFewestColumns &&
           TermRowBlocks<T>::are_cheap(problem_, problem_.kept[0], positions_.run());
  }

  [[nodiscard]] bool is_one_panel() const {
    const std::int64_t lines = positions_.run().size;
    return across_ && splits_ == 1 && lines == positions_.positions() && lines <= kMostLines;
  }

  void run_task(std::int64_t row, std::int64_t split, State* partials) const {
    std::array<State, kBlockLength<T>> states;
    const auto take_rows = [&](const Offsets& first_row, std::int64_t count) {
      const Dim neighbours{count, rows_.strides()};
      if (is_one_panel()) {
        ColumnFolder folder(problem_);
        folder.fold(element_at(first_row, {}), {positions_.run(), neighbours});
        return folder.write(first_row, neighbours);
      }
      std::fill_n(states.begin(), count, vector::initial_state<State>());
      if (across_) {
        fold_across(first_row, neighbours, split * split_length_, states.data());
      } else {
        fold_along(first_row, neighbours, split * split_length_, states.data());
      }
      if (partials == nullptr) {
        return write_results(problem_, first_row, neighbours,
                             [&](std::int64_t i) { return states[i]; });
      }
      for (std::int64_t i = 0; i < count; ++i, ++row) partials[row * splits_ + split] = states[i];
    };
    rows_.for_each(row, row + rows_per_task_, kBlockLength<T>, take_rows);
  }

  void fold_across(const Offsets& first_row, const Dim& neighbours, std::int64_t begin,
                   State* states) const {
    ColumnFolder folder(problem_);
    positions_.for_each(
        begin, begin + split_length_, kMostLines, [&](const Offsets& position, std::int64_t lines) {
          folder.fold(element_at(first_row, position), {{lines, positions_.strides()}, neighbours});
          folder.merge_into(neighbours.size, states);
        });
  }

  void fold_along(const Offsets& first_row, const Dim& neighbours, std::int64_t begin,
                  State* states) const {
    RowFolder folder(problem_, positions_.strides());
    for (std::int64_t i = 0; i < neighbours.size; ++i) {
      const Offsets row = advanced(first_row, neighbours.strides, i);
      positions_.for_each(begin, begin + split_length_, kBlockLength<T>,
                          [&](const Offsets& position, std::int64_t length) {
                            folder.fold(element_at(row, position), length, states[i]);
                          });
    }
  }

  void merge_splits(const State* partials) const {
    rows_.for_each(0, rows_.positions(), 1, [&](const Offsets& row, std::int64_t /*one*/) {
      State state = *partials++;
      for (std::int64_t split = 1; split < splits_; ++split) state.merge(*partials++);
      vector::ReductionResults{problem_.value, problem_.index}.write(row, state);
    });
  }

  const Reduction& problem_;
  Runs rows_;
  Runs positions_;
  bool across_;
  std::int64_t split_length_;
  std::int64_t splits_;
  std::int64_t rows_per_task_;
};

template <class T, class Weight>
using SumEngine = Engine<RowSum<T, Weight>, ColumnSums<T, Weight>>;

}  // namespace

template <>
void solve(const Context& context, const Reduction& problem) {
  if (reduce_short_rows(problem)) return;
  if (problem.sums()) {
    visit_summed(problem.compute, [&]<class T>(Tag<T>) {
      if (kind_of(problem.w.dtype) == Kind::complex) return SumEngine<T, T>(problem).run(context);
      SumEngine<T, Real<T>>(problem).run(context);
    });
  } else {
    visit_computed(problem.compute, [&]<class T>(Tag<T>) {
      vector::visit_order<T>(problem.kind, [&]<class Order>(Tag<Order>) {
        Engine<RowPeak<Order>, ColumnPeaks<Order>>(problem).run(context);
      });
    });
  }
}

}  // namespace warpfuse::cpu
