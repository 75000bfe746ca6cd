// What the kernels share that give each row a team of threads, and so need no cuts.
#pragma once

#include "cuda/bulk_prefetch.cuh"
#include "cuda/launch.cuh"
#include "cuda/warp.cuh"
#include "sparse/cuda/batch.cuh"
#include "sparse/cuda/kernels.hpp"
#include "sparse/cuda/lanes.cuh"

namespace warpfuse::sparse_family {

/// A product that `is_narrow`, and whose columns are dense.
struct TeamParams {
  const unsigned* starts;  ///< only their low words are read
  int start_words;         ///< from one row's start to the next
  const void* columns;
  const unsigned* order;
  unsigned row_count;
  unsigned column_count;
  unsigned entry_count;
  unsigned longest_row;
  Window window;
  Values values;
  Dense x;
  Dense out;
  int turns_log2;
  cuda::Portions x_portions;
  BatchIndexer batch;

  explicit TeamParams(const RowSchedule& plan)
      : TeamParams(plan, plan.product, plan.product.rows) {}

  /// Keeps a row within the arrays, and a faulty indptr from making every row long.
  __device__ __forceinline__ void confine(unsigned& begin, unsigned& end) const {
    begin = min(begin, entry_count);
    end = min(min(end, entry_count), begin + longest_row);
  }

  /// Padding gives one that is out of range.
  template <class Column>
  static __device__ __forceinline__ unsigned column(unsigned stored, unsigned window_start) {
    return sizeof(Column) == 2 ? Window::column(window_start, stored) : stored;
  }

 private:
  TeamParams(const RowSchedule& plan, const RowProduct& product, const Entries& rows)
      : starts(rows.rows.as<unsigned>()),
        start_words(static_cast<int>(rows.rows.word_stride())),
        columns(rows.columns.data),
        order(product.order.as<unsigned>()),
        row_count(static_cast<unsigned>(rows.row_count)),
        column_count(static_cast<unsigned>(rows.column_count)),
        entry_count(static_cast<unsigned>(rows.count)),
        longest_row(static_cast<unsigned>(std::min(product.longest_row, rows.count))),
        window(product.window),
        values(product.values),
        x(product.x),
        out(product.out),
        turns_log2(plan.teams->turns_log2),
        x_portions(plan.x_prefetch_bytes, plan.teams->blocks_per_panel * plan.panels),
        batch(product.batch) {}
};

}  // namespace warpfuse::sparse_family
