// The small steps from one array of indices to another.
#include "core/dispatch.hpp"
#include "sparse/cuda/entry_tile.cuh"

namespace warpfuse::sparse_family {
namespace {

__device__ __forceinline__ EntryTile own_tile(std::int64_t count) {
  return {std::int64_t{blockIdx.x} * kTileEntries, kTileEntries, count};
}

__global__ void __launch_bounds__(kBlock)
expand_rows(const __grid_constant__ Expansion p) {
  const EntryTile tile = own_tile(p.entries.count);
  cuda::await_predecessor();
  EntryTile::Numbers rows;
  tile.find_rows(p.entries, rows);
#pragma unroll
  for (int i = 0; i < EntryTile::kEach; ++i) {
    if (tile.has(i)) p.out.set(tile.entry(i), rows[i] < p.entries.row_count ? rows[i] : 0);
  }
}

__global__ void __launch_bounds__(kBlock)
narrow_indices(const __grid_constant__ Narrowing p) {
  const EntryTile tile = own_tile(p.count);
  cuda::await_predecessor();
  EntryTile::Numbers indices;
  tile.read(p.from, indices);
#pragma unroll
  for (int i = 0; i < EntryTile::kEach; ++i) {
    if (tile.has(i)) p.to.set(tile.entry(i), indices[i]);
  }
}

struct CutParams {
  Cutting problem;
  std::int64_t count;
};

__global__ void __launch_bounds__(kBlock)
write_cuts(const __grid_constant__ CutParams params) {
  const Cutting& p = params.problem;
  const std::int64_t cut = cuda::global_thread();
  cuda::await_predecessor();
  if (cut < params.count) p.out[cut] = find_cut(p.starts, p.row_count, p.entry_count, cut * p.step);
}

/// A warp for each cut, which shortens the chain of loads that a product without a plan waits for.
__global__ void __launch_bounds__(kBlock)
write_few_cuts(const __grid_constant__ CutParams params) {
  const Cutting& p = params.problem;
  const std::int64_t cut = cuda::global_thread() / kWarp;
  cuda::await_predecessor();
  if (cut >= params.count) return;
  const auto start = [&](std::int64_t row) { return clamped(p.starts[row], 0, p.entry_count); };
  const std::int64_t row = last_row_where(
      p.row_count, [&](std::int64_t probe) { return start(probe) + probe <= cut * p.step; });
  if (threadIdx.x % kWarp == 0) p.out[cut] = {row, start(row), start(min(row + 1, p.row_count))};
}

constexpr int kListingThreads = kWarp * kWarp;

/// A block for each grade. Each warp counts in a run of the rows, and then lists the same run.
__global__ void __launch_bounds__(kListingThreads)
write_roster(const __grid_constant__ Listing p) {
  __shared__ int longer_in[kWarp];
  __shared__ int alike_in[kWarp];
  const int grade = blockIdx.x;
  const int warp = threadIdx.x / kWarp;
  const int lane = threadIdx.x % kWarp;
  const auto rounds = static_cast<int>((p.row_count + kListingThreads - 1) / kListingThreads);
  const auto for_each_row = [&](const auto& visit) {
#pragma unroll 4
    for (int round = 0; round < rounds; ++round) {
      const std::int64_t row = (warp * rounds + round) * kWarp + lane;
      const ListedRow listed(p.starts, min(row, p.row_count - 1), p.entry_count);
      visit(listed, row < p.row_count ? Roster::grade_of(listed) : Roster::kGrades);
    }
  };
  cuda::await_predecessor();

  int longer = 0;
  int alike = 0;
  for_each_row([&](const ListedRow&, int found) {
    longer += __popc(__ballot_sync(cuda::kAllLanes, found < grade));
    alike += __popc(__ballot_sync(cuda::kAllLanes, found == grade));
  });
  if (lane == 0) {
    longer_in[warp] = longer;
    alike_in[warp] = alike;
  }
  __syncthreads();

  int next = cuda::warp_sum(longer_in[lane] + (lane < warp ? alike_in[lane] : 0));
  for_each_row([&](const ListedRow& listed, int found) {
    const unsigned lanes = __ballot_sync(cuda::kAllLanes, found == grade);
    const int place = next + __popc(lanes & ((1U << lane) - 1));
    if (found == grade && place < p.row_count) p.out->rows()[place] = listed;
    next += __popc(lanes);
  });
  if (threadIdx.x == kListingThreads - 1) p.out->ends[grade] = next;
}

}  // namespace
}  // namespace warpfuse::sparse_family

namespace warpfuse::cuda {

using namespace sparse_family;

template <>
void solve(const Context& context, const Expansion& problem) {
  Launcher{context}(expand_rows, {ceil_div(problem.entries.count, kTileEntries)}, problem);
}

template <>
void solve(const Context& context, const Narrowing& problem) {
  Launcher{context}(narrow_indices, {ceil_div(problem.count, kTileEntries)}, problem);
}

template <>
void solve(const Context& context, const Cutting& problem) {
  const Launcher launch(context);
  const CutParams params{problem, cut_count(problem.row_count, problem.entry_count, problem.step)};
  if (params.count <= 8192) {
    launch(write_few_cuts, {ceil_div(params.count, kWarpsPerBlock)}, params);
  } else {
    launch(write_cuts, {ceil_div(params.count, kBlock)}, params);
  }
}

template <>
void solve(const Context& context, const Listing& problem) {
  Launcher{context}(write_roster, {.blocks = Roster::kGrades, .threads = kListingThreads}, problem);
}

}  // namespace warpfuse::cuda
