// The CPU's scans. The route depends on the shape alone, so the thread count never changes the
// bits.
#include <algorithm>
#include <array>

#include "core/dispatch.hpp"
#include "cpu/block.hpp"
#include "cpu/parallel.hpp"
#include "cpu/row_block.hpp"
#include "cpu/runs.hpp"
#include "vector/cpu/kernels.hpp"
#include "vector/problems.hpp"
#include "warpfuse/runtime.hpp"

namespace warpfuse::cpu {
namespace {

using vector::Scan;

template <class T>
class Scanner {
  static constexpr int kBlock = kBlockLength<T>;
  static constexpr std::int64_t kTask = kTaskBytes / sizeof(T);
  /// With fewer rows than this, threads share each row.
  static constexpr std::int64_t kManyRows = 32;
  /// A round gives each thread 2 MB: enough that waiting for a preempted thread is rare, and little
  /// enough to stay in the last cache.
  static constexpr int kChunksPerThread = 32;
  static constexpr int kMostChunksAtOnce = 1024;

 public:
  explicit Scanner(const Scan& problem)
      : problem_(problem), axis_(problem.axis), rows_(problem.rows) {}

  void run() const {
    const bool shares_rows = rows_.positions() < kManyRows && axis_.size > 2 * kTask;
    if (has_short_rows()) {
      scan_short_rows();
    } else if (runs_across_rows(axis_.size, problem_.rows[0].size, problem_.along_columns()) ||
               (!shares_rows && has_cheap_lines())) {
      scan_across_rows();
    } else if (!shares_rows) {
      scan_whole_rows();
    } else {
      rows_.for_each(0, rows_.positions(), 1,
                     [&](const Offsets& row, std::int64_t /*one*/) { share_row(row); });
    }
  }

 private:
  /// Calls `f(offsets, count)` for the blocks of a row's positions [begin, end).
  template <class F>
  void for_each_block(const Offsets& row, std::int64_t begin, std::int64_t end, F&& f) const {
    end = std::min(end, axis_.size);
    for (; begin < end; begin += kBlock) {
      f(advanced(row, axis_.strides, begin), std::min<std::int64_t>(kBlock, end - begin));
    }
  }

  void scan_range(const Offsets& row, std::int64_t begin, std::int64_t end,
                  Accumulator<T> carry) const {
    Block<T> x(problem_.x, axis_.strides[Scan::kX]);
    Block<T> out(problem_.out, axis_.strides[Scan::kOut]);
    for_each_block(row, begin, end, [&](const Offsets& at, std::int64_t count) {
      out.write(at[Scan::kOut], count,
                [&](T* sums) { kernels_.along(x.read(at[Scan::kX], count), count, carry, sums); });
    });
  }

  [[nodiscard]] Accumulator<T> sum_range(const Offsets& row, std::int64_t begin,
                                         std::int64_t end) const {
    const auto sum = std::get<ArithmeticKernels<T>>(arithmetic_kernels()).sum;
    Block<T> x(problem_.x, axis_.strides[Scan::kX]);
    Accumulator<T> total{};
    for_each_block(row, begin, end, [&](const Offsets& at, std::int64_t count) {
      total.add(sum({x.read(at[Scan::kX], count)}, count));
    });
    return total;
  }

  [[nodiscard]] RowLayout layout_of(int slot) const { return {axis_, problem_.rows[0], slot}; }

  [[nodiscard]] bool has_short_rows() const {
    return axis_.size <= kBlock / 2 && !problem_.along_columns() &&
           RowBlock<T>::is_cheap(problem_.x, layout_of(Scan::kX)) &&
           RowBlock<T>::is_cheap(problem_.out, layout_of(Scan::kOut));
  }

  void scan_short_rows() const {
    const std::int64_t rows_per_task = ceil_div(kTask, axis_.size);
    parallel_ranges(rows_.positions(), rows_per_task, [&](std::int64_t begin, std::int64_t end) {
      RowBlock<T> x(problem_.x, layout_of(Scan::kX));
      RowBlock<T> out(problem_.out, layout_of(Scan::kOut));
      rows_.for_each(begin, end, kBlock / axis_.size, [&](const Offsets& at, std::int64_t count) {
        out.write(at[Scan::kOut], count, [&](Rows<T> sums) {
          kernels_.rows(x.read(at[Scan::kX], count), count, axis_.size, sums);
        });
      });
    });
  }

  void scan_whole_rows() const {
    const std::int64_t rows_per_task = ceil_div(kTask, axis_.size);
    parallel_ranges(rows_.positions(), rows_per_task, [&](std::int64_t begin, std::int64_t end) {
      rows_.for_each(begin, end, 1, [&](const Offsets& row, std::int64_t /*one*/) {
        scan_range(row, 0, axis_.size, {});
      });
    });
  }

  /// Each thread sums its chunks, learns their carries, then scans them while they are in cache.
  void share_row(const Offsets& row) const {
    const std::int64_t chunks = ceil_div(axis_.size, kTask);
    const int at_once = std::min(get_num_threads() * kChunksPerThread, kMostChunksAtOnce);
    std::array<Accumulator<T>, kMostChunksAtOnce + 1> carries;
    carries[0] = {};
    for (std::int64_t first = 0; first < chunks; first += at_once) {
      const std::int64_t count = std::min<std::int64_t>(at_once, chunks - first);
      const auto start = [first](std::int64_t chunk) { return (first + chunk) * kTask; };
      parallel_for(
          count, [&](std::int64_t i) { carries[i + 1] = sum_range(row, start(i), start(i + 1)); });
      for (std::int64_t i = 0; i < count; ++i) carries[i + 1].merge(carries[i]);
      parallel_for(count,
                   [&](std::int64_t i) { scan_range(row, start(i), start(i + 1), carries[i]); });
      carries[0] = carries[count];
    }
  }

  /// Even a few columns go faster together, unless each line must be converted on its own.
  [[nodiscard]] bool has_cheap_lines() const {
    return problem_.along_columns() &&
           RowBlock<T>::is_cheap(problem_.x, {problem_.rows[0], axis_, Scan::kX}) &&
           RowBlock<T>::is_cheap(problem_.out, {problem_.rows[0], axis_, Scan::kOut});
  }

  void scan_across_rows() const {
    const std::int64_t least_rows = std::min<std::int64_t>(kBlock / 4, problem_.rows[0].size);
    const std::int64_t rows_per_task = round_up(ceil_div(kTask, axis_.size), least_rows);
    parallel_ranges(rows_.positions(), rows_per_task, [&](std::int64_t begin, std::int64_t end) {
      rows_.for_each(begin, end, kBlock, [&](const Offsets& start, std::int64_t count) {
        scan_columns(start, {count, rows_.strides()});
      });
    });
  }

  void scan_columns(const Offsets& start, const Dim& columns) const {
    RowBlock<T> x(problem_.x, {columns, axis_, Scan::kX});
    RowBlock<T> out(problem_.out, {columns, axis_, Scan::kOut});
    std::array<Accumulator<T>, kBlock> carries;
    std::fill_n(carries.begin(), columns.size, Accumulator<T>{});
    const std::int64_t at_once = kBlock / columns.size;
    for (std::int64_t line = 0; line < axis_.size; line += at_once) {
      const Offsets at = advanced(start, axis_.strides, line);
      const std::int64_t lines = std::min(at_once, axis_.size - line);
      out.write(at[Scan::kOut], lines, [&](Rows<T> sums) {
        kernels_.across(x.read(at[Scan::kX], lines), lines, columns.size, carries.data(), sums);
      });
    }
  }

  const Scan& problem_;
  Dim axis_;
  Runs rows_;
  const ScanKernels<T>& kernels_ = std::get<ScanKernels<T>>(scan_kernels());
};

}  // namespace

template <>
void solve(const Context& /*context*/, const Scan& problem) {
  visit_summed(problem.compute, [&]<class T>(Tag<T>) { Scanner<T>(problem).run(); });
}

}  // namespace warpfuse::cpu
