// The GPU's scans. Each element is read once and written once.
//
// Both kernels load a *chunk* (a batch for each of up to 32 lanes, interleaved so that the loads
// are coalesced) and scan it in registers and shuffles, in the arithmetic's own precision. They
// differ in where the chunk's carry comes from, which is always kept wide.
#pragma once

#include "core/accumulator.hpp"
#include "core/indexer.hpp"
#include "cuda/access.cuh"
#include "cuda/launch.cuh"
#include "vector/cuda/look_back.cuh"

namespace warpfuse::cuda {

using vector::Scan;

template <int Rank>
struct ScanParams {
  Operand x;
  Operand out;
  Dim axis;
  std::int64_t row_count;
  ScanPlan plan;
  Divisor by_rows;
  /// For tiles, the look-back trees. For walkers, the carry into each later segment: [segment,
  /// row].
  void* carries;
  Indexer<Rank> rows;

  __device__ Cursor cursor(Scan::Slot slot, const Offsets& row, std::int64_t first,
                           Share share) const {
    return {slot == Scan::kX ? x : out, row[slot] + first * axis.strides[slot], axis.strides[slot],
            share};
  }
};

/// Scans a chunk in place, from zero, and returns its total to all of its lanes.
template <int Width, class T, int N>
__device__ __forceinline__ T scan_chunk(T (&values)[N], int lane, int lanes) {
  T total{};
#pragma unroll
  for (int first = 0; first < N; first += Width) {
    T* pack = values + first;
#pragma unroll
    for (int i = 1; i < Width; ++i) pack[i] = pack[i - 1] + pack[i];

    T through = pack[Width - 1];
    T before = total;
    if (lanes > 1) {
#pragma unroll
      for (int delta = 1; delta < kWarp; delta *= 2) {
        if (delta >= lanes) break;
        const T earlier = shuffle_up(through, delta);
        if (lane >= delta) through = earlier + through;
      }
      const T previous = shuffle_up(through, 1);
      if (lane > 0) before = total + previous;
      through = shuffle_last(through, lanes);
    }
    total = total + through;
#pragma unroll
    for (int i = 0; i < Width; ++i) pack[i] = before + pack[i];
  }
  return total;
}

template <class Out, class T, int N>
__device__ __forceinline__ void write_chunk(const Cursor& at, bool whole, T carry, T (&values)[N]) {
#pragma unroll
  for (T& value : values) value = carry + value;
  with_bounds(whole, [&](auto is_whole) { Out::template write<is_whole>(at, values); });
}

/// A block takes one tile of a row, a chunk to each warp.
template <class T, class In, class Out>
__global__ __launch_bounds__(kScanThreads) void scan_tiles(
    const __grid_constant__ ScanParams<In::kRank> p) {
  using Carry = Wide<T>;
  constexpr Batch kBatch = scan_batch(In::kWidth, kDTypeOf<T>, /*tile=*/true);
  constexpr int kWarps = kScanThreads / kWarp;
  static_assert(kWarps * kLookBackLog2 >= 31, "each level of the look-back needs a warp");
  __shared__ Carry warp_totals[kWarps];
  __shared__ Carry level_sums[kWarps];

  // Rows vary fastest: they may share cache lines, and it gives each tile's elders a head start.
  const auto [tile, row] = p.by_rows.divide(blockIdx.x);
  const int warp = threadIdx.x / kWarp;
  const int lane = threadIdx.x % kWarp;
  const Offsets row_start = p.rows(row);
  const std::int64_t first =
      (tile * kScanThreads + warp * kWarp) * kBatch.size() + lane * kBatch.width;
  const Share share = share_of(kWarp * kBatch.width, p.axis.size - first);
  const bool whole = share.holds(kBatch);
  const LookBack<Carry> look_back(
      static_cast<Mailbox<Carry>*>(p.carries) + row * p.plan.look_back_nodes, tile, p.plan.pieces);
  await_predecessor();

  T values[kBatch.size()];
  with_bounds(whole, [&](auto is_whole) {
    In::template read<is_whole>(p.cursor(Scan::kX, row_start, first, share), values, T{});
  });
  const T chunk_total = scan_chunk<kBatch.width>(values, lane, kWarp);
  if (lane == 0) warp_totals[warp] = convert<Carry>(chunk_total);
  __syncthreads();

  // The two lowest levels are published at once, since other tiles are already waiting for them.
  Carry total{};
  if (threadIdx.x == 0) {
    total = pairwise_sum<kWarps>([&](int i) { return warp_totals[i]; });
    if (look_back.publishes(0)) look_back.publish(0, total);
  }
  const int levels = look_back.levels();
  if (warp < levels) {
    const Carry elders = look_back.sum_of_elders(warp);
    if (lane == 0) level_sums[warp] = elders;
    total = elders + total;
    if (threadIdx.x == 0 && look_back.publishes(1)) look_back.publish(1, total);
  }
  Carry carry{};
  for (int earlier = 0; earlier < warp; ++earlier) carry = carry + warp_totals[earlier];
  __syncthreads();

  for (int level = 2; threadIdx.x == 0 && look_back.publishes(level); ++level) {
    total = level_sums[level - 1] + total;
    look_back.publish(level, total);
  }
  for (int level = 0; level < levels; ++level) carry = level_sums[level] + carry;
  write_chunk<Out>(p.cursor(Scan::kOut, row_start, first, share), whole, convert<T>(carry), values);
}

/// A few lanes take one row, or one segment of it, chunk after chunk.
template <class T, class In, class Out>
__global__ __launch_bounds__(kBlock) void scan_walk(
    const __grid_constant__ ScanParams<In::kRank> p) {
  constexpr Batch kBatch = scan_batch(In::kWidth, kDTypeOf<T>, /*tile=*/false);
  const int lanes = 1 << p.plan.lanes_log2;
  const int lane = threadIdx.x & (lanes - 1);
  const auto [segment, row] = p.by_rows.divide(global_thread() >> p.plan.lanes_log2);
  const Offsets row_start = p.rows(row);
  // Spare lanes still shuffle, so they run too, on nothing.
  const bool spare = segment >= p.plan.pieces;
  const std::int64_t begin = spare ? 0 : segment * p.plan.piece_length;
  const std::int64_t end = spare ? 0 : std::min(begin + p.plan.piece_length, p.axis.size);
  await_predecessor();

  Accumulator<T> carry{};
  if (begin > 0)
    carry.add(load(static_cast<const Wide<T>*>(p.carries) + (segment - 1) * p.row_count + row));
  for (std::int64_t done = 0; done < p.plan.piece_length; done += lanes * kBatch.size()) {
    const std::int64_t first = begin + done + lane * kBatch.width;
    const Share share = share_of(lanes * kBatch.width, std::max<std::int64_t>(end - first, 0));
    const bool whole = share.holds(kBatch);
    T values[kBatch.size()];
    with_bounds(whole, [&](auto is_whole) {
      In::template read<is_whole>(p.cursor(Scan::kX, row_start, first, share), values, T{});
    });
    const T chunk_total = scan_chunk<kBatch.width>(values, lane, lanes);
    write_chunk<Out>(p.cursor(Scan::kOut, row_start, first, share), whole,
                     convert<T>(carry.total()), values);
    carry.add(chunk_total);
  }
}

template <class T, class In, class Out>
void launch_scan(const Launcher& launch, const Scan& problem, const ScanPlan& plan, void* carries) {
  const std::int64_t rows = iteration_count(problem.rows);
  const ScanParams<In::kRank> params{
      problem.x, problem.out,   problem.axis, rows,
      plan,      Divisor(rows), carries,      Indexer<In::kRank>(problem.rows)};
  if (plan.route == ScanPlan::Route::tiles) {
    launch(scan_tiles<T, In, Out>, {.blocks = rows * plan.pieces, .threads = kScanThreads}, params);
  } else {
    launch(scan_walk<T, In, Out>, {ceil_div(rows * plan.pieces << plan.lanes_log2, kBlock)},
           params);
  }
}

}  // namespace warpfuse::cuda
