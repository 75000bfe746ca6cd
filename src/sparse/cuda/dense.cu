// Moves values to their places in a dense matrix, and picks them from there.
#include "core/dispatch.hpp"
#include "sparse/cuda/batch.cuh"
#include "sparse/cuda/entry_tile.cuh"
#include "sparse/cuda/kernels.hpp"
#include "sparse/cuda/sorter.hpp"

namespace warpfuse::sparse_family {
namespace {

constexpr int kEach = EntryTile::kEach;

struct DenseParams {
  Entries entries;
  Values values;
  Dense dense;
  Indices count;
  Tiles tiles;
  BatchIndexer batch;

  explicit DenseParams(const DensePair& pair)
      : entries(pair.entries),
        values(pair.values),
        dense(pair.dense),
        count(pair.count),
        tiles(entries.count, kTileEntries),
        batch(pair.batch) {}

  /// Entries from here on are padding.
  __device__ __forceinline__ std::int64_t end(const Offsets& offsets) const {
    return count.given() ? count.advanced(offsets[kIn])[0] : entries.count;
  }

  template <class Stored>
  __device__ __forceinline__ Stored* element(const Offsets& offsets, std::int64_t row,
                                             std::int64_t column) const {
    return dense.as<Stored>() + offsets[kOut] + row * dense.row_stride +
           column * dense.column_stride;
  }

  template <class Stored>
  __device__ __forceinline__ Stored* value(const Offsets& offsets, std::int64_t entry) const {
    return values.as<Stored>() + offsets[kValues] + entry * values.stride;
  }

  template <class T>
  __device__ __forceinline__ T with_signs(T value) const {
    return dense.apply_signs(values.apply_signs(value));
  }
};

/// A thread's entries of one matrix of the batch.
struct Places {
  EntryTile tile;
  std::int64_t matrix;
  Offsets offsets;
  EntryTile::Numbers rows;
  EntryTile::Numbers columns;

  __device__ __forceinline__ explicit Places(const DenseParams& p)
      : tile(p.tiles.place(blockIdx.x).tile),
        matrix(p.tiles.place(blockIdx.x).matrix),
        offsets(offsets_of(p.batch, matrix)) {
    const Entries entries = p.entries.advanced(offsets[kRows], offsets[kColumns]);
    cuda::await_predecessor();
    tile.read(entries.columns, columns);
    tile.find_rows(entries, rows);
  }
};

template <class Stored, bool Adds>
__global__ void __launch_bounds__(kBlock)
place_values(const __grid_constant__ DenseParams p) {
  const Places own(p);
  const std::int64_t end = p.end(own.offsets);
  Computed<Stored> values[kEach];
  own.tile.read(p.values, own.offsets[kValues], values);
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (!p.entries.holds(own.rows[i], own.columns[i]) || own.tile.entry(i) >= end) continue;
    Stored* element = p.element<Stored>(own.offsets, own.rows[i], own.columns[i]);
    const auto value = convert<Stored>(p.with_signs(values[i]));
    if constexpr (Adds) {
      add_atomically(element, value);
    } else {
      store(element, value);
    }
  }
}

template <class Stored>
__global__ void __launch_bounds__(kBlock)
pick_values(const __grid_constant__ DenseParams p) {
  const Places own(p);
  const std::int64_t end = p.end(own.offsets);
  Stored picked[kEach] = {};
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (p.entries.holds(own.rows[i], own.columns[i]) && own.tile.entry(i) < end)
      picked[i] = load(p.element<Stored>(own.offsets, own.rows[i], own.columns[i]));
  }
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (!own.tile.has(i)) break;
    store(p.value<Stored>(own.offsets, own.tile.entry(i)),
          convert<Stored>(p.with_signs(convert<Computed<Stored>>(picked[i]))));
  }
}

/// An entry's key is its place in its matrix, or one more than any for padding; and above that, the
/// number of its pattern.
struct SortedParams {
  DenseParams pair;
  Indices keys;
  Indices positions;
  std::int64_t places;
  bool one_pattern;
  Divisor by_columns;
};

__global__ void __launch_bounds__(kBlock)
write_keys(const __grid_constant__ SortedParams p) {
  const Entries& entries = p.pair.entries;
  const Places own(p.pair);
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (!own.tile.has(i)) break;
    const std::int64_t place = entries.holds(own.rows[i], own.columns[i])
                                   ? own.rows[i] * entries.column_count + own.columns[i]
                                   : p.places;
    const std::int64_t slot = own.matrix * entries.count + own.tile.entry(i);
    p.keys.set(slot, own.matrix * (p.places + 1) + place);
    p.positions.set(slot, own.tile.entry(i));
  }
}

/// Whoever has the first of some equal keys adds them all, in their order.
template <class Stored>
__global__ void __launch_bounds__(kBlock)
add_sorted(const __grid_constant__ SortedParams p) {
  using T = Computed<Stored>;
  const auto [tile, matrix] = p.pair.tiles.place(blockIdx.x);
  const Offsets offsets = offsets_of(p.pair.batch, matrix);
  const std::int64_t count = p.pair.entries.count;
  const std::int64_t pattern = p.one_pattern ? 0 : matrix;
  const Indices keys = p.keys.advanced(pattern * count);
  const Indices positions = p.positions.advanced(pattern * count);
  cuda::await_predecessor();
  const std::int64_t end = p.pair.end(offsets);
  for (int i = 0; i < kEach && tile.has(i); ++i) {
    const std::int64_t first = tile.entry(i);
    const std::int64_t key = keys[first];
    const std::int64_t place = key - pattern * (p.places + 1);
    if (place == p.places || (first > 0 && keys[first - 1] == key)) continue;
    T sum{};
    for (std::int64_t next = first; next < count && keys[next] == key; ++next) {
      const std::int64_t entry = positions[next];
      if (entry >= end) break;
      sum = sum + convert<T>(load(p.pair.value<Stored>(offsets, entry)));
    }
    const auto [row, column] = p.by_columns.divide(place);
    store(p.pair.element<Stored>(offsets, row, column), convert<Stored>(p.pair.with_signs(sum)));
  }
}

void add_in_order(const Context& context, const Densifying& problem, const SortScratch& sizes) {
  const cuda::Launcher launch(context);
  const Entries& entries = problem.entries;
  Sorter sorter(context, sizes);
  const std::int64_t patterns = sizes.count / entries.count;
  SortedParams params{DenseParams(problem), sorter.keys(),
                      sorter.positions(),   entries.row_count * entries.column_count,
                      patterns == 1,        Divisor(entries.column_count)};
  const std::int64_t tiles = params.pair.tiles.count();
  launch(write_keys, {tiles * patterns}, params);
  sorter.sort();
  // Only now that all scratch is taken, so that a lack of it leaves the caller's array alone.
  fill_with_zeros(context, problem.dense, entries.row_count, entries.column_count, problem.batch);
  params.keys = sorter.keys();
  params.positions = sorter.positions();
  visit_inexact(problem.dense.dtype, [&]<class Stored>(Tag<Stored>) {
    launch(add_sorted<Stored>, {tiles * iteration_count(problem.batch)}, params);
  });
}

}  // namespace
}  // namespace warpfuse::sparse_family

namespace warpfuse::cuda {

using namespace sparse_family;

template <>
void solve(const Context& context, const Densifying& problem) {
  const Entries& entries = problem.entries;
  if (const SortScratch sizes = sort_scratch_of(problem); sizes.count > 0)
    return add_in_order(context, problem, sizes);
  fill_with_zeros(context, problem.dense, entries.row_count, entries.column_count, problem.batch);
  if (entries.count == 0) return;
  const DenseParams params(problem);
  visit_inexact(problem.dense.dtype, [&]<class Stored>(Tag<Stored>) {
    const bool adds = problem.duplicates != Densifying::Duplicates::none;
    Launcher{context}(adds ? place_values<Stored, !kIs16Bit<Stored>> : place_values<Stored, false>,
                      {params.tiles.count() * iteration_count(problem.batch)}, params);
  });
}

template <>
void solve(const Context& context, const Picking& problem) {
  const DenseParams params(problem);
  visit_inexact(problem.dense.dtype, [&]<class Stored>(Tag<Stored>) {
    Launcher{context}(pick_values<Stored>, {params.tiles.count() * iteration_count(problem.batch)},
                      params);
  });
}

}  // namespace warpfuse::cuda
