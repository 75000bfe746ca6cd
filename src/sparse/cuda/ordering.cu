// Sorts entries by row, and finds where each row then starts.
#include "core/dispatch.hpp"
#include "sparse/cuda/entry_tile.cuh"
#include "sparse/cuda/sorter.hpp"

namespace warpfuse::sparse_family {
namespace {

struct OrderingParams {
  Ordering problem;
  std::int64_t row_count;
  Indices keys;  ///< each entry's row, and `row_count` for padding
  Indices positions;
  Indices columns;  ///< in the caller's order
};

__global__ void __launch_bounds__(kBlock)
write_keys(const __grid_constant__ OrderingParams p) {
  const Entries& entries = p.problem.entries;
  const EntryTile tile(std::int64_t{blockIdx.x} * kTileEntries, kTileEntries, entries.count);
  cuda::await_predecessor();
  EntryTile::Numbers rows;
  EntryTile::Numbers columns;
  tile.read(entries.columns, columns);
  tile.find_rows(entries, rows);
#pragma unroll
  for (int i = 0; i < EntryTile::kEach; ++i) {
    if (!tile.has(i)) break;
    const std::int64_t row = p.problem.transposed ? columns[i] : rows[i];
    p.keys.set(tile.entry(i), entries.holds(rows[i], columns[i]) ? row : p.row_count);
    p.positions.set(tile.entry(i), tile.entry(i));
    if (p.problem.transposed && entries.format == Format::csr)
      p.columns.set(tile.entry(i), rows[i]);
  }
}

__global__ void __launch_bounds__(kBlock)
write_order(const __grid_constant__ OrderingParams p) {
  const std::int64_t entry = cuda::global_thread();
  cuda::await_predecessor();
  if (entry >= p.problem.entries.count) return;
  const std::int64_t position = p.positions[entry];
  const bool has_column = p.problem.columns.given() && p.keys[entry] < p.row_count;
  const std::int64_t column = has_column ? p.columns[position] : 0;
  p.problem.order.set(entry, position);
  if (p.problem.columns.given()) p.problem.columns.set(entry, column);
}

__global__ void __launch_bounds__(kBlock)
write_starts(const __grid_constant__ OrderingParams p) {
  const std::int64_t row = cuda::global_thread();
  cuda::await_predecessor();
  if (row > p.row_count) return;
  std::int64_t start = 0;
  for (std::int64_t end = p.problem.entries.count; start < end;) {
    const std::int64_t middle = start + (end - start) / 2;
    if (p.keys[middle] < row) {
      start = middle + 1;
    } else {
      end = middle;
    }
  }
  p.problem.starts.set(row, start);
}

}  // namespace
}  // namespace warpfuse::sparse_family

namespace warpfuse::cuda {

using namespace sparse_family;

template <>
void solve(const Context& context, const Ordering& problem) {
  const Launcher launch(context);
  const Entries& entries = problem.entries;
  const SortScratch sizes = sort_scratch_of(problem);
  Sorter sorter(context, sizes);
  OrderingParams params{problem,
                        problem.row_count(),
                        problem.transposed ? entries.columns : entries.rows,
                        {},
                        problem.transposed ? entries.rows : entries.columns};
  if (sizes.count > 0) {
    params.keys = sorter.keys();
    params.positions = sorter.positions();
    if (sizes.extra > 0) params.columns = sorter.extra();
    launch(write_keys, {ceil_div(entries.count, kTileEntries)}, params);
    sorter.sort();
    params.keys = sorter.keys();
    params.positions = sorter.positions();
    launch(write_order, {ceil_div(entries.count, kBlock)}, params);
  }
  launch(write_starts, {ceil_div(params.row_count + 1, kBlock)}, params);
}

}  // namespace warpfuse::cuda
