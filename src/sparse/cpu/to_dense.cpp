// Writes a sparse matrix out in full.
#include <cstring>
#include <utility>

#include "core/dispatch.hpp"
#include "core/element_access.hpp"
#include "core/indexer.hpp"
#include "core/raw_element.hpp"
#include "sparse/cpu/operands.hpp"
#include "sparse/cpu/pair.hpp"
#include "sparse/cpu/places.hpp"
#include "sparse/cpu/room.hpp"

namespace warpfuse::cpu::sparse {
namespace {

void clear(const Dense& dense, std::int64_t rows, std::int64_t columns) {
  Dim inner{columns, {dense.column_stride}};
  Dim outer{rows, {dense.row_stride}};
  if (runs_along_columns(inner, outer, 1)) std::swap(inner, outer);
  const std::int64_t stride = inner.strides[0];
  if (outer.strides[0] == inner.size * stride) inner.size *= std::exchange(outer.size, 1);
  visit_bits(itemsize(dense.dtype), [&]<class Bits>(Tag<Bits>) {
    for (std::int64_t i = 0; i < outer.size; ++i) {
      Bits* line = dense.as<Bits>() + i * outer.strides[0];
      if (stride == 1) {
        std::memset(line, 0, inner.size * sizeof(Bits));
      } else {
        for (std::int64_t j = 0; j < inner.size; ++j) store(line + j * stride, Bits{});
      }
    }
  });
}

/// Writes rows [first_row, end_row), adding their entries in order.
template <class Stored>
void fill_band(const Pair pair, std::int64_t first_row, std::int64_t end_row) {
  using T = Computed<Stored>;
  const Entries& entries = pair.entries;
  clear(moved(pair.dense, pair.offset(first_row, 0)), end_row - first_row, entries.column_count);
  const bool is_csr = entries.format == Format::csr;
  const std::int64_t begin = is_csr ? clamped(entries.rows[first_row], 0, pair.kept) : 0;
  const std::int64_t end = is_csr ? clamped(entries.rows[end_row], begin, pair.kept) : pair.kept;
  std::array<T, Places::kBlock> values;
  for (Places places(entries, begin, end); places.next();) {
    Transfers<T>::read(moved(pair.values, places.first * pair.values.row_stride), places.count, 1,
                       {values.data(), 1});
    for (std::int64_t i = 0; i < places.count; ++i) {
      if (!in_range(places.rows[i] - first_row, end_row - first_row) ||
          !in_range(places.columns[i], entries.column_count)) {
        continue;
      }
      Stored& sum = pair.dense.as<Stored>()[pair.offset(places.rows[i], places.columns[i])];
      sum = convert<Stored>(convert<T>(sum) + pair.dense.apply_signs(values[i]));
    }
  }
}

/// The f32 sums of a 16-bit matrix that may have duplicates.
std::int64_t sums_bytes(const Densifying& problem) {
  if (itemsize(problem.dense.dtype) > 2 || problem.duplicates == Densifying::Duplicates::none) {
    return 0;
  }
  return iteration_count(problem.batch) * problem.entries.row_count * problem.entries.column_count *
         std::int64_t{sizeof(float)};
}

void densify(const Context& context, const Densifying& problem) {
  constexpr std::int64_t kBandElements = 32 << 10;
  const std::int64_t rows = problem.entries.row_count;
  const std::int64_t columns = problem.entries.column_count;
  const std::int64_t matrices = iteration_count(problem.batch);
  const std::int64_t bytes = sums_bytes(problem);
  Room room(context, bytes);
  // A band is filled while it is in the cache. But each band of a COO matrix reads every entry.
  const Parts bands(
      rows, kBandElements / columns,
      problem.entries.format == Format::csr ? INT32_MAX : ceil_div(get_num_threads(), matrices));
  const Indexer<> batch(problem.batch);
  const std::int64_t steps = bands.end(0) * columns / 4 + problem.entries.count / bands.count();
  for_each_job(matrices * bands.count(), steps, [&](std::int64_t job) {
    const std::int64_t matrix = job / bands.count();
    const std::int64_t first = bands.begin(job % bands.count());
    const std::int64_t end = bands.end(job % bands.count());
    if (first == end) return;
    Pair pair(problem, batch(matrix));
    const Dense out = pair.dense;
    const Rows<float> sums{room.as<float>(), columns};
    if (bytes > 0) pair.dense = {{sums[matrix * rows], DType::f32}, columns, 1};
    visit_inexact(pair.dense.dtype,
                  [&]<class Stored>(Tag<Stored>) { fill_band<Stored>(pair, first, end); });
    if (bytes == 0) return;
    Transfers<float>::write({sums[matrix * rows + first], columns}, end - first, columns,
                            moved(out, first * out.row_stride));
  });
}

}  // namespace
}  // namespace warpfuse::cpu::sparse

namespace warpfuse::cpu {

template <>
void solve(const Context& context, const sparse::Densifying& problem) {
  sparse::densify(context, problem);
}

template <>
std::size_t scratch_needed(const sparse::Densifying& problem) {
  return sparse::Room::needed(sparse::sums_bytes(problem));
}

}  // namespace warpfuse::cpu
