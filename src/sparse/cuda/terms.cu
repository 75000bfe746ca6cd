// Multiplies values by x where the values lie, so that both are read in order.
#include "sparse/cuda/entry_tile.cuh"
#include "sparse/cuda/kernels.hpp"
#include "sparse/cuda/lanes.cuh"

namespace warpfuse::sparse_family {
namespace {

struct TermParams {
  Entries source;
  bool transposed;
  Values values;
  Dense x;
  std::int64_t first;
  std::int64_t count;
  void* terms;
};

/// A block waits on a long chain of loads to find its rows, so it takes many entries.
template <class T>
using TermTile = TileOf<64 / sizeof(T), int>;

template <class T>
__global__ void __launch_bounds__(kBlock, 4)
write_terms(const __grid_constant__ TermParams p) {
  using Tile = TermTile<T>;
  constexpr int kEach = Tile::kEach;
  const Tile tile(p.first + std::int64_t{blockIdx.x} * Tile::kMost, Tile::kMost, p.first + p.count);
  cuda::await_predecessor();
  T values[kEach] = {};
  tile.read_stored(p.values.as<T>(), p.values.stride, values);
  typename Tile::Numbers sources;
  p.transposed ? tile.find_rows(p.source, sources) : tile.read(p.source.columns, sources);
  const std::int64_t length = p.transposed ? p.source.row_count : p.source.column_count;
  const RowFinder<T, int> x(p.x.as<T>(), p.x.row_stride);
  T gathered[kEach] = {};
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (is_below(sources[i], length)) gathered[i] = load(x[sources[i]]);
  }
  T* terms = static_cast<T*>(p.terms) + (tile.entry(0) - p.first);
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (tile.has(i)) store(terms + i * kWarp, p.values.apply_signs(values[i]) * gathered[i]);
  }
}

}  // namespace

void make_terms(const Context& context, const RowProduct& product, std::int64_t first,
                std::int64_t count, void* terms) {
  const TermParams params{
      product.source, product.transposed, product.values, product.x, first, count, terms};
  visit_inexact(product.out.dtype, [&]<class T>(Tag<T>) {
    if constexpr (!kIs16Bit<T>) {
      cuda::Launcher{context}(write_terms<T>, {ceil_div(count, TermTile<T>::kMost)}, params);
    }
  });
}

}  // namespace warpfuse::sparse_family
