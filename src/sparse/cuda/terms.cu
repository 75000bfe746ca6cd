// Multiplies values by x where the values lie, so that both are read in order.
#include "sparse/cuda/entry_tile.cuh"
#include "sparse/cuda/kernels.hpp"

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

template <class T>
__global__ void __launch_bounds__(kBlock)
write_terms(const __grid_constant__ TermParams p) {
  const EntryTile tile(p.first + std::int64_t{blockIdx.x} * kTileEntries, kTileEntries,
                       p.first + p.count);
  cuda::await_predecessor();
  T values[EntryTile::kEach];
  tile.read(p.values, 0, values);
  EntryTile::Numbers sources;
  p.transposed ? tile.find_rows(p.source, sources) : tile.read(p.source.columns, sources);
  const std::int64_t length = p.transposed ? p.source.row_count : p.source.column_count;
  T gathered[EntryTile::kEach] = {};
#pragma unroll
  for (int i = 0; i < EntryTile::kEach; ++i) {
    if (in_range(sources[i], length)) gathered[i] = load(p.x.as<T>() + sources[i] * p.x.row_stride);
  }
#pragma unroll
  for (int i = 0; i < EntryTile::kEach; ++i) {
    if (!tile.has(i)) break;
    store(static_cast<T*>(p.terms) + (tile.entry(i) - p.first),
          p.values.apply_signs(values[i]) * gathered[i]);
  }
}

}  // namespace

void make_terms(const Context& context, const RowProduct& product, std::int64_t first,
                std::int64_t count, void* terms) {
  const TermParams params{
      product.source, product.transposed, product.values, product.x, first, count, terms};
  visit_values(product.out.dtype, [&]<class T>(Tag<T>) {
    if constexpr (!kIs16Bit<T>)
      cuda::Launcher{context}(write_terms<T>, {ceil_div(count, kTileEntries)}, params);
  });
}

}  // namespace warpfuse::sparse_family
