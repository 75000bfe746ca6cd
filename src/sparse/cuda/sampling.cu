// SDDMM. A team of lanes spans the depth, and takes a few entries at a time. Neighbouring teams
// take neighbouring entries, so a row of u is fetched once into the L1 cache.
#include "core/dispatch.hpp"
#include "sparse/cuda/batch.cuh"
#include "sparse/cuda/entry_tile.cuh"
#include "sparse/cuda/kernels.hpp"
#include "sparse/cuda/lanes.cuh"

namespace warpfuse::sparse_family {
namespace {

constexpr int kDotsAtOnce = 4;

struct SamplingParams {
  Entries entries;
  Dense u;
  Dense v;
  Values out;
  std::int64_t depth;
  int lanes_log2;
  Tiles tiles;
  std::int64_t summed_count;
  BatchIndexer batch;
  BatchIndexer summed;
};

template <class Stored, int Width, class Index>
__global__ void __launch_bounds__(kBlock, 3)
sample(const __grid_constant__ SamplingParams p) {
  using T = Computed<Stored>;
  __shared__ Index rows[kTileEntries];  // negative for padding
  __shared__ Index columns[kTileEntries];
  __shared__ T dots[kTileEntries];
  const auto [tile, matrix] = p.tiles.place(blockIdx.x);
  const Offsets offsets = offsets_of(p.batch, matrix);
  const Entries entries = p.entries.advanced(offsets[kRows], offsets[kColumns]);
  cuda::await_predecessor();
  {
    EntryTile::Numbers own_rows;
    EntryTile::Numbers own_columns;
    tile.read(entries.columns, own_columns);
    tile.find_rows(entries, own_rows);
#pragma unroll
    for (int i = 0; i < EntryTile::kEach; ++i) {
      const bool held = entries.holds(own_rows[i], own_columns[i]);
      rows[tile.place(i)] = held ? static_cast<Index>(own_rows[i]) : -1;
      columns[tile.place(i)] = static_cast<Index>(own_columns[i]);
    }
  }
  __syncthreads();

  const int lanes = 1 << p.lanes_log2;
  const int teams = kBlock >> p.lanes_log2;
  const int lane = threadIdx.x & (lanes - 1);
  const int reach = lanes * Width;
  const std::int64_t u_stride = Width > 1 ? 1 : p.u.column_stride;
  const std::int64_t v_stride = Width > 1 ? 1 : p.v.column_stride;
  const std::int64_t u_step = reach * u_stride;
  const std::int64_t v_step = reach * v_stride;
  const Stored* own_u = p.u.as<Stored>() + offsets[kValues] + lane * Width * u_stride;
  const Stored* own_v = p.v.as<Stored>() + offsets[kIn] + lane * Width * v_stride;
  for (int start = 0; start < tile.size(); start += teams * kDotsAtOnce) {
    const int first = start + (threadIdx.x >> p.lanes_log2);
    Index row[kDotsAtOnce];
    Index column[kDotsAtOnce];
#pragma unroll
    for (int i = 0; i < kDotsAtOnce; ++i) {
      row[i] = rows[first + i * teams];
      column[i] = columns[first + i * teams];
    }
    T sums[kDotsAtOnce] = {};
    for (std::int64_t term = 0; term < p.summed_count; ++term) {
      const Offsets more = offsets_of(p.summed, term);
      T parts[kDotsAtOnce] = {};
      const Stored* u = own_u + more[kValues];
      const Stored* v = own_v + more[kIn];
#pragma unroll 1
      for (std::int64_t k = lane * Width; k < p.depth; k += reach, u += u_step, v += v_step) {
        StoredLane<Stored, Width> left[kDotsAtOnce];
        StoredLane<Stored, Width> right[kDotsAtOnce];
#pragma unroll
        for (int i = 0; i < kDotsAtOnce; ++i) {
          if (row[i] < 0) continue;
          left[i].load(RowFinder<Stored, Index>(u, p.u.row_stride)[row[i]]);
          right[i].load(RowFinder<Stored, Index>(v, p.v.row_stride)[column[i]]);
        }
#pragma unroll
        for (int i = 0; i < kDotsAtOnce; ++i) {
#pragma unroll
          for (int c = 0; c < Width; ++c)
            parts[i] =
                parts[i] + (p.u.conjugate ? conjugate(left[i][c]) : left[i][c]) * right[i][c];
        }
      }
#pragma unroll
      for (int i = 0; i < kDotsAtOnce; ++i) sums[i] = sums[i] + parts[i];
    }
    // Lanes swap halves of their sums, so that each round moves half as many as the one before.
    int mask = lanes / 2;
    int own = 0;
    int held = kDotsAtOnce;
#pragma unroll
    for (int half = kDotsAtOnce / 2; half > 0; half /= 2) {
      if (mask == 0) break;
      const bool upper = (lane & mask) != 0;
#pragma unroll
      for (int i = 0; i < half; ++i) {
        const T given = upper ? sums[i] : sums[i + half];
        sums[i] = (upper ? sums[i + half] : sums[i]) + cuda::shuffle_xor(given, mask);
      }
      own += upper ? half : 0;
      held = half;
      mask /= 2;
    }
    const bool writes = mask == 0 || (lane & (2 * mask - 1)) == 0;
    for (; mask > 0; mask /= 2) sums[0] = sums[0] + cuda::shuffle_xor(sums[0], mask);
#pragma unroll
    for (int i = 0; i < kDotsAtOnce; ++i) {
      if (writes && i < held) dots[first + (own + i) * teams] = sums[i];
    }
  }
  __syncthreads();

#pragma unroll
  for (int i = 0; i < EntryTile::kEach; ++i) {
    if (!tile.has(i)) break;
    store(p.out.as<Stored>() + offsets[kOut] + tile.entry(i) * p.out.stride,
          convert<Stored>(p.out.apply_signs(dots[tile.place(i)])));
  }
}

}  // namespace
}  // namespace warpfuse::sparse_family

namespace warpfuse::cuda {

using namespace sparse_family;

template <>
void solve(const Context& context, const Sampling& problem) {
  SamplingSchedule plan = schedule(problem);
  Sampling& s = plan.sampling;
  s.out.negated = s.u.negated;  // once for each sum
  const StagedCopy u(context, plan.u, s.u);
  const StagedCopy v(context, plan.v, s.v);
  const SamplingParams params{s.entries,
                              s.u,
                              s.v,
                              s.out,
                              s.depth,
                              plan.slices.lanes_log2,
                              Tiles(s.entries.count, plan.tile_entries),
                              iteration_count(s.summed),
                              BatchIndexer(s.batch),
                              BatchIndexer(iteration_count(s.summed) > 0 ? s.summed : Loop{})};
  visit_slicing(s.out.dtype, plan.slices,
                [&]<class Stored, int Width, class Index>(
                    Tag<Stored>, std::integral_constant<int, Width>, Tag<Index>) {
                  Launcher{context}(sample<Stored, Width, Index>,
                                    {params.tiles.count() * iteration_count(s.batch)}, params);
                });
}

}  // namespace warpfuse::cuda
