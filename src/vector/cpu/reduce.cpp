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
#include "vector/cpu/folders.hpp"
#include "vector/cpu/results.hpp"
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

template <class Folder>
class Engine {
  using T = typename Folder::Value;
  using State = typename Folder::State;
  static constexpr int kBlock = kBlockLength<T>;
  /// Across rows, a split is long enough that its states are small beside its input.
  static constexpr std::int64_t kLeastSplitAcross = 256;

 public:
  explicit Engine(const Reduction& problem)
      : problem_(problem), rows_(problem.kept), positions_(with_long_runs(problem.reduced)) {
    const std::int64_t extent = positions_.positions();
    const std::int64_t neighbours = problem.kept[0].size;
    across_ = runs_across_rows(extent, neighbours, problem.along_columns());

    const std::int64_t task = kTaskBytes / sizeof(T);
    const std::int64_t width = across_ ? std::min<std::int64_t>(neighbours, kBlock) : 1;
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
  void run_task(std::int64_t row, std::int64_t split, State* partials) const {
    Folder folder(problem_, across_ ? rows_.strides() : positions_.strides());
    std::array<State, kBlock> states;
    const std::int64_t begin = split * split_length_;
    const std::int64_t end = begin + split_length_;

    rows_.for_each(
        row, row + rows_per_task_, kBlock, [&](const Offsets& first_row, std::int64_t count) {
          std::fill_n(states.begin(), count, vector::initial_state<State>());
          if (across_) {
            positions_.for_each(begin, end, 1, [&](const Offsets& position, std::int64_t /*one*/) {
              folder.across(element_at(first_row, position), count, states.data());
            });
            folder.settle(count, states.data());
          } else {
            for (std::int64_t i = 0; i < count; ++i) {
              const Offsets this_row = advanced(first_row, rows_.strides(), i);
              positions_.for_each(begin, end, kBlock,
                                  [&](const Offsets& position, std::int64_t length) {
                                    folder.along(element_at(this_row, position), length, states[i]);
                                  });
            }
          }
          if (partials == nullptr) {
            return write_results(problem_, first_row, rows_.strides(), count, states.data());
          }
          for (std::int64_t i = 0; i < count; ++i, ++row)
            partials[row * splits_ + split] = states[i];
        });
  }

  void merge_splits(const State* partials) const {
    rows_.for_each(0, rows_.positions(), 1, [&](const Offsets& row, std::int64_t /*one*/) {
      State state = *partials++;
      for (std::int64_t split = 1; split < splits_; ++split) state.merge(*partials++);
      write_results(problem_, row, {}, 1, &state);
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

}  // namespace

template <>
void solve(const Context& context, const Reduction& problem) {
  if (reduce_short_rows(problem)) return;
  if (problem.sums()) {
    visit_summed(problem.compute, [&]<class T>(Tag<T>) {
      if (kind_of(problem.w.dtype) == Kind::complex)
        return Engine<SumFolder<T, T>>(problem).run(context);
      Engine<SumFolder<T>>(problem).run(context);
    });
  } else {
    visit_computed(problem.compute, [&]<class T>(Tag<T>) {
      vector::visit_order<T>(problem.kind, [&]<class Order>(Tag<Order>) {
        Engine<PeakFolder<Order>>(problem).run(context);
      });
    });
  }
}

}  // namespace warpfuse::cpu
