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
  /// Of the pieces in a cluster, and otherwise of the rows.
  Divisor by_inner;
  /// The look-back trees; or for each [piece, row] a tile's total, or a segment's running total.
  void* carries;
  Indexer<Rank> rows;

  /// The piece and the row. Rows vary fastest, if they may: they may share cache lines, and it
  /// gives each tile's elders a head start.
  __device__ Divisor::Result piece_and_row(std::int64_t number) const {
    const auto [outer, inner] = by_inner.divide(number);
    return plan.route == ScanPlan::Route::cluster ? Divisor::Result{inner, outer}
                                                  : Divisor::Result{outer, inner};
  }

  /// Of a batch whose packs are `step` apart. `first` counts from the start of the row's first
  /// pack, and `end` from the row's.
  template <int Width>
  __device__ Cursor cursor(Scan::Slot slot, const Offsets& row, std::int64_t first, int step,
                           std::int64_t end) const {
    const int lead = plan.leads.at(row[Scan::kX], Width);
    return {slot == Scan::kX ? x : out, row[slot] + (first - lead) * axis.strides[slot],
            axis.strides[slot], share_of(step, std::max<std::int64_t>(end + lead - first, 0)),
            first == 0 ? lead : 0};
  }
};

template <int N, class T>
__device__ __forceinline__ void add_to_each(T carry, T* values) {
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] = carry + values[i];
}

template <int N, class T>
__device__ __forceinline__ void scan_pack(T* pack) {
  if constexpr (N > 1) {
    scan_pack<N / 2>(pack);
    scan_pack<N / 2>(pack + N / 2);
    add_to_each<N / 2>(pack[N / 2 - 1], pack + N / 2);
  }
}

/// Scans the lanes' packs of one step in place, and returns their total to all the lanes.
template <int Width, class T>
__device__ __forceinline__ T scan_packs(T* pack, int lane, int lanes) {
  // Adding up the earlier lanes' totals first saves instructions, and rounds once more. 16-bit
  // results are short of instructions, and cannot show that rounding.
  constexpr bool kAddsOnce = Width == pack_width(DType::f16);
  scan_pack<Width>(pack);
  T total = pack[Width - 1];
  T earlier{};
#pragma unroll
  for (int half = 1; half < kWarp; half *= 2) {
    if (half >= lanes) break;
    const T other_half = shuffle_xor(total, half);
    if ((lane & half) != 0)
      add_to_each<kAddsOnce ? 1 : Width>(other_half, kAddsOnce ? &earlier : pack);
    total = total + other_half;
  }
  if constexpr (kAddsOnce) add_to_each<Width>(earlier, pack);
  return total;
}

/// The same for a whole chunk. Halving keeps every sum pairwise.
template <int Width, int N, class T>
__device__ __forceinline__ T scan_chunk(T* values, int lane, int lanes) {
  if constexpr (N == Width) {
    return scan_packs<Width>(values, lane, lanes);
  } else {
    const T first_half = scan_chunk<Width, N / 2>(values, lane, lanes);
    const T second_half = scan_chunk<Width, N / 2>(values + N / 2, lane, lanes);
    add_to_each<N / 2>(first_half, values + N / 2);
    return first_half + second_half;
  }
}

/// Leaves a part of the earlier tiles' total for each warp. A block's totals must outlive their
/// readers, so it arrives at the cluster's barrier again, and is to wait there before it ends.
template <class Carry>
__device__ __forceinline__ void add_up_elders_in_cluster([[maybe_unused]] Carry* warp_totals,
                                                         [[maybe_unused]] int tile,
                                                         [[maybe_unused]] Carry* elder_sums) {
#if __CUDA_ARCH__ >= 900
  static_assert(kMaxCluster * kWarpsPerBlock <= kBlock);
  sync_cluster();
  const int elder = static_cast<int>(threadIdx.x) / kWarpsPerBlock;
  Carry total{};
  if (elder < tile) {
    total = *static_cast<const Carry*>(
        __cluster_map_shared_rank(warp_totals + threadIdx.x % kWarpsPerBlock, elder));
  }
  total = warp_sum(total);
  if (threadIdx.x % kWarp == 0) elder_sums[threadIdx.x / kWarp] = total;
  __cluster_barrier_arrive();
#endif
}

/// A block takes one tile of a row, a chunk to each warp.
template <class T, class In, class Out>
__launch_bounds__(kBlock, kIsComplex<T> ? 3 : 4)
__global__ void scan_tiles(const __grid_constant__ ScanParams<In::kRank> p) {
  using Carry = Wide<T>;
  constexpr Batch kBatch = scan_batch(In::kWidth, kDTypeOf<T>, /*tile=*/true);
  __shared__ Carry warp_totals[kWarpsPerBlock];
  __shared__ Carry elder_sums[kWarpsPerBlock];

  const int warp = threadIdx.x / kWarp;
  const int lane = threadIdx.x % kWarp;
  const auto batch_in_block = [&](unsigned block, Scan::Slot slot) {
    const auto [tile, row] = p.piece_and_row(block);
    const std::int64_t first = (tile * kBlock + warp * kWarp) * kBatch.size() + lane * kBatch.width;
    return p.template cursor<kBatch.width>(slot, p.rows(row), first, kWarp * kBatch.width,
                                           p.axis.size);
  };
  const bool looks_back = p.plan.route == ScanPlan::Route::look_back;
  const Cursor input = batch_in_block(blockIdx.x, Scan::kX);
  const bool in_cluster = p.plan.route == ScanPlan::Route::cluster;
  if ((looks_back || in_cluster) && starts_early()) In::template prefetch<kBatch.size()>(input);
  await_predecessor();

  T values[kBatch.size()];
  In::read(input, values, T{});
  const auto [tile, row] = p.piece_and_row(blockIdx.x);
  if (p.plan.route == ScanPlan::Route::totals_first) {
    const Carry* elder = static_cast<const Carry*>(p.carries) + threadIdx.x * p.row_count + row;
    const Carry elders = warp_sum(threadIdx.x < tile ? load(elder) : Carry{});
    if (lane == 0) elder_sums[warp] = elders;
  } else if (const unsigned ahead = blockIdx.x + p.plan.prefetch_distance;
             looks_back && ahead < gridDim.x) {
    // A tile waits for its slowest elder. Fetching ahead takes DRAM's delays out of that wait.
    In::template prefetch<kBatch.size()>(batch_in_block(ahead, Scan::kX));
  }
  const T chunk_total = scan_chunk<kBatch.width, kBatch.size()>(values, lane, kWarp);
  if (lane == 0) warp_totals[warp] = convert<Carry>(chunk_total);
  if (in_cluster) add_up_elders_in_cluster(warp_totals, static_cast<int>(tile), elder_sums);
  __syncthreads();

  int sums = kWarpsPerBlock;
  if (looks_back) {
    auto* tree = static_cast<PostedValue<Carry>*>(p.carries) + row * p.plan.look_back_nodes;
    sums = LookBack<Carry>(tree, tile, p.plan.pieces).exchange(warp_totals, elder_sums);
  }
  const Carry carry = warp_sum((lane < sums ? elder_sums[lane] : Carry{}) +
                               (lane < warp ? warp_totals[lane] : Carry{}));
  add_to_each<kBatch.size()>(convert<T>(carry), values);
  Out::write(batch_in_block(blockIdx.x, Scan::kOut), values);
#if __CUDA_ARCH__ >= 900
  if (in_cluster) __cluster_barrier_wait();
#endif
}

/// A few lanes take one row, or one segment of it, chunk after chunk.
template <class T, class In, class Out>
__launch_bounds__(kBlock, 4)
__global__ void scan_walk(const __grid_constant__ ScanParams<In::kRank> p) {
  constexpr Batch kBatch = scan_batch(In::kWidth, kDTypeOf<T>, /*tile=*/false);
  const int lanes = 1 << p.plan.lanes_log2;
  const int lane = threadIdx.x & (lanes - 1);
  const auto [segment, row] = p.by_inner.divide(global_thread() >> p.plan.lanes_log2);
  const Offsets row_start = p.rows(row);
  // Spare lanes still shuffle, so they run too, past the end of a row.
  const bool spare = segment >= p.plan.pieces;
  const std::int64_t begin = segment * p.plan.piece_length;
  const std::int64_t end = std::min(begin + p.plan.piece_length, p.axis.size);
  await_predecessor();

  Accumulator<T> carry{};
  if (segment > 0 && !spare)
    carry.add(load(static_cast<const Wide<T>*>(p.carries) + (segment - 1) * p.row_count + row));
  for (std::int64_t done = 0; done < p.plan.piece_length; done += lanes * kBatch.size()) {
    const std::int64_t first = begin + done + lane * kBatch.width;
    const auto batch_of = [&](Scan::Slot slot) {
      return p.template cursor<kBatch.width>(slot, row_start, first, lanes * kBatch.width, end);
    };
    T values[kBatch.size()];
    In::read(batch_of(Scan::kX), values, T{});
    const T chunk_total = scan_chunk<kBatch.width, kBatch.size()>(values, lane, lanes);
    add_to_each<kBatch.size()>(convert<T>(carry.value()), values);
    Out::write(batch_of(Scan::kOut), values);
    carry.add(chunk_total);
  }
}

template <class T, class In, class Out>
void launch_scan(const Launcher& launch, const Scan& problem, const ScanPlan& plan, void* carries) {
  const std::int64_t rows = iteration_count(problem.rows);
  const bool in_cluster = plan.route == ScanPlan::Route::cluster;
  const ScanParams<In::kRank> params{problem.x,    problem.out,
                                     problem.axis, rows,
                                     plan,         Divisor(in_cluster ? plan.pieces : rows),
                                     carries,      Indexer<In::kRank>(problem.rows)};
  if (plan.route != ScanPlan::Route::walk) {
    launch(scan_tiles<T, In, Out>,
           {rows * plan.pieces, in_cluster ? static_cast<int>(plan.pieces) : 1}, params);
  } else {
    launch(scan_walk<T, In, Out>, {ceil_div(rows * plan.pieces << plan.lanes_log2, kBlock)},
           params);
  }
}

}  // namespace warpfuse::cuda
