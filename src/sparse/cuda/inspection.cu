// Surveys a pattern: each block tallies some tiles, and one more merges the tallies.
#include "core/dispatch.hpp"
#include "core/scratch.hpp"
#include "cuda/clear.cuh"
#include "sparse/cuda/entry_tile.cuh"
#include "sparse/cuda/scratch.hpp"

namespace warpfuse::sparse_family {
namespace {

struct InspectionParams {
  Inspection problem;
  Tally* tallies;
  int blocks;
  int* row_buckets;  ///< null if they are not counted
  int* column_buckets;
};

/// The first thread gets the block's.
__device__ __forceinline__ Tally merged(Tally tally) {
  __shared__ alignas(Tally) char storage[cuda::kWarpsPerBlock * sizeof(Tally)];
  auto* of_warps = reinterpret_cast<Tally*>(storage);
  for (int mask = kWarp / 2; mask > 0; mask /= 2) tally.merge(cuda::shuffle_xor(tally, mask));
  if (threadIdx.x % kWarp == 0) of_warps[threadIdx.x / kWarp] = tally;
  __syncthreads();
  if (threadIdx.x > 0) return tally;
  for (int warp = 1; warp < cuda::kWarpsPerBlock; ++warp) tally.merge(of_warps[warp]);
  return tally;
}

/// Lanes with the same bucket add together, or a long row would queue at one address.
__device__ __forceinline__ void count_in(int* buckets, bool counts, std::int64_t index,
                                         std::int64_t& longest) {
  if (buckets == nullptr) return;
  const int bucket = counts ? static_cast<int>(index & (kLengthBuckets - 1)) : -1;
  const unsigned alike = __match_any_sync(cuda::kAllLanes, bucket);
  if (counts && static_cast<int>(threadIdx.x % kWarp) == __ffs(alike) - 1)
    Tally::raise(longest, atomicAdd(&buckets[bucket], __popc(alike)) + __popc(alike));
}

__device__ __forceinline__ void tally_starts(const Inspection& problem, Tally& tally) {
  const Entries& entries = problem.entries;
  for (std::int64_t i = cuda::global_thread(); i <= entries.row_count;
       i += std::int64_t{gridDim.x} * kBlock) {
    if (is_wrong_start(entries, i, problem.padded)) {
      Tally::lower(tally.wrong_row, i);
    } else if (i > 0 && entries.rows[i - 1] >= 0) {
      Tally::raise(tally.longest_row, entries.rows[i] - entries.rows[i - 1]);
    }
  }
}

__global__ void __launch_bounds__(kBlock, 4)
tally_tiles(const __grid_constant__ InspectionParams p) {
  __shared__ std::int64_t tile_rows[kTileEntries];
  const Entries& entries = p.problem.entries;
  const bool csr = entries.format == Format::csr;
  Tally tally;
  cuda::await_predecessor();
  if (csr) tally_starts(p.problem, tally);

  // Tiles overlap by an entry, so that any two neighbours meet in one.
  constexpr int kAdvance = kTileEntries - 1;
  for (std::int64_t first = std::int64_t{blockIdx.x} * kAdvance; first < entries.count;
       first += std::int64_t{gridDim.x} * kAdvance) {
    const EntryTile tile(first, kTileEntries, entries.count);
    EntryTile::Numbers rows;
    EntryTile::Numbers columns;
    EntryTile::Numbers next_columns;
    tile.read(entries.columns, columns);
    EntryTile(first + 1, kAdvance, entries.count).read(entries.columns, next_columns);
    tile.find_rows(entries, rows);
#pragma unroll
    for (int i = 0; i < EntryTile::kEach; ++i) tile_rows[tile.place(i)] = rows[i];
    __syncthreads();
    const auto is_entry = [&](int place) {
      return place < tile.size() && (!csr || tile_rows[place] < entries.row_count);
    };
#pragma unroll
    for (int i = 0; i < EntryTile::kEach; ++i) {
      const int place = tile.place(i);
      const bool held = place < kAdvance && is_entry(place) &&
                        tally.note(entries, tile.entry(i), rows[i], columns[i]);
      if (held && is_entry(place + 1))
        tally.note_step(rows[i], columns[i], tile_rows[place + 1], next_columns[i]);
      count_in(p.row_buckets, held, rows[i], tally.longest_row);
      count_in(p.column_buckets, held, columns[i], tally.longest_column);
    }
    __syncthreads();
  }
  tally = merged(tally);
  if (threadIdx.x == 0) p.tallies[blockIdx.x] = tally;
}

__global__ void __launch_bounds__(kBlock)
merge_tallies(const __grid_constant__ InspectionParams p) {
  Tally tally;
  cuda::await_predecessor();
  for (int i = threadIdx.x; i < p.blocks; i += kBlock) tally.merge(p.tallies[i]);
  tally = merged(tally);
  if (threadIdx.x == 0) *p.problem.out = tally.findings(p.problem.entries);
}

}  // namespace
}  // namespace warpfuse::sparse_family

namespace warpfuse::cuda {

using namespace sparse_family;

template <>
void solve(const Context& context, const Inspection& problem) {
  const Launcher launch(context);
  const InspectionScratch sizes(problem.entries);
  const Scratch tallies(context, sizes.tally_bytes());
  const Scratch buckets(context, sizes.bucket_bytes());
  if (sizes.bucket_bytes() > 0) clear(launch, buckets.as(), sizes.bucket_bytes());
  const InspectionParams params{
      problem, tallies.as<Tally>(), static_cast<int>(sizes.blocks),
      sizes.row_buckets > 0 ? buckets.as<int>() : nullptr,
      sizes.column_buckets > 0 ? buckets.as<int>() + sizes.row_buckets : nullptr};
  launch(tally_tiles, {sizes.blocks}, params);
  launch(merge_tallies, {1}, params);
}

}  // namespace warpfuse::cuda
