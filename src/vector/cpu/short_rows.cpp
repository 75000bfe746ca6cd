// Reduces rows that would take longer to start, one at a time, than to fold.
#include "vector/cpu/short_rows.hpp"

#include <array>

#include "cpu/parallel.hpp"
#include "cpu/row_block.hpp"
#include "vector/cpu/kernels.hpp"
#include "vector/cpu/results.hpp"
#include "vector/cpu/term_blocks.hpp"

namespace warpfuse::cpu {
namespace {

using vector::Reduction;

template <class T>
bool suits(const Reduction& problem, std::int64_t longest_row) {
  return problem.reduced[0].size <= longest_row &&
         TermRowBlocks<T>::are_cheap(problem, problem.reduced[0], problem.kept[0]);
}

/// Calls `fold(offsets of the first row, rows)` for each block.
template <class T, class Fold>
void for_each_block(const Reduction& problem, const Fold& fold) {
  const Runs rows(problem.kept);
  const std::int64_t length = problem.reduced[0].size;
  parallel_ranges(rows.positions(), ceil_div(kTaskBytes / std::int64_t{sizeof(T)}, length),
                  [&](std::int64_t begin, std::int64_t end) {
                    rows.for_each(begin, end, kBlockLength<T> / length, fold);
                  });
}

template <class T>
bool sum_rows(const Reduction& problem) {
  if (problem.w.data != nullptr || !suits<T>(problem, kBlockLength<T> / 2)) return false;
  const auto kernel = std::get<ArithmeticKernels<T>>(arithmetic_kernels()).sum_rows;
  for_each_block<T>(problem, [&](const Offsets& at, std::int64_t rows) {
    TermRowBlocks<T> terms(problem, problem.reduced[0], problem.kept[0]);
    Block<T> value(problem.value, problem.kept[0].strides[Reduction::kValue]);
    value.write(at[Reduction::kValue], rows, [&](T* sums) {
      kernel(terms.read(at, rows), rows, problem.reduced[0].size, sums);
    });
  });
  return true;
}

template <class Order>
bool find_peaks(const Reduction& problem) {
  using T = typename Order::Value;
  const auto kernel = order_kernels<Order>().rows;
  if (kernel == nullptr || !suits<T>(problem, OrderKernels<Order>::kLongestShortRow)) return false;
  const Dim& axis = problem.reduced[0];
  for_each_block<T>(problem, [&](const Offsets& at, std::int64_t rows) {
    RowBlock<T> x(problem.x, {axis, problem.kept[0], Reduction::kX});
    std::array<vector::Peak<Order>, kBlockLength<T>> peaks;
    kernel(x.read(at[Reduction::kX], rows), rows, axis.size, axis.strides[Reduction::kIndex],
           peaks.data());
    write_results(problem, at, {rows, problem.kept[0].strides},
                  [&](std::int64_t i) { return peaks[i]; });
  });
  return true;
}

}  // namespace

bool reduce_short_rows(const Reduction& problem) {
  if (problem.reduced.size() > 1 || problem.reduced[0].size == 0 || problem.along_columns()) {
    return false;
  }
  bool solved = false;
  if (problem.sums()) {
    visit_summed(problem.compute, [&]<class T>(Tag<T>) { solved = sum_rows<T>(problem); });
  } else {
    visit_computed(problem.compute, [&]<class T>(Tag<T>) {
      vector::visit_order<T>(problem.kind,
                             [&]<class Order>(Tag<Order>) { solved = find_peaks<Order>(problem); });
    });
  }
  return solved;
}

}  // namespace warpfuse::cpu
