// Which tiles a block takes. Every block works this out from the lengths, so a captured graph stays
// balanced as they change.
#pragma once

#include "decode/cuda/work.cuh"

namespace warpfuse::cuda::decoding {

/// A block's part of one unit: its warp w takes tiles first + w, first + w + step, and so on.
struct Segment : Assignment {
  Span span;
  int first;
  int step;
  int end;
  bool appends;
  /// Where in scratch the result goes, or -1 if it stays on the chip.
  int piece;
};

__device__ __forceinline__ int first_tile(const Span& span) {
  return static_cast<unsigned>(span.first) / kTileKeys;
}

__device__ __forceinline__ int end_tile(const Span& span) {
  return static_cast<unsigned>(span.cached + kTileKeys - 1) / kTileKeys;
}

/// The blocks of a cluster take turns along the unit's tiles.
struct ClusterPlace : Assignment {
  int rank;

  __device__ __forceinline__ explicit ClusterPlace(const Plan& plan) {
    const auto [unit, own_chunk] = plan.by_chunks.divide(blockIdx.x >> plan.schedule.cluster_log2);
    static_cast<Assignment&>(*this) = assignment_of(plan, unit, own_chunk);
    rank = blockIdx.x & ((1 << plan.schedule.cluster_log2) - 1);
  }

  __device__ __forceinline__ Segment segment(const Work& work, Span span) const {
    const Schedule& schedule = work.plan.schedule;
    const bool last = rank == (1 << schedule.cluster_log2) - 1;
    return {*this,
            span,
            first_tile(span) + rank * schedule.warps,
            schedule.warps << schedule.cluster_log2,
            end_tile(span),
            last && work.problem.appends() && !span.skipped,
            -1};
  }
};

/// Lays all units end to end, each as its overhead and then its tiles, and walks one worker's
/// share.
class WorkerShare {
 public:
  /// By whole warps.
  __device__ __forceinline__ void locate(const Work& work) {
    const Sizes& sizes = work.problem.sizes;
    const auto [worker, chunk] = work.plan.by_chunks.divide(blockIdx.x);
    const auto weight_at = [&](int row) -> std::int64_t {
      return row < sizes.batch ? weight_of(span_of(work.problem, row)) : 0;
    };
    std::int64_t own_total = 0;
#pragma unroll 4
    for (int row = lane_index(); row < sizes.batch; row += kWarp) own_total += weight_at(row);
    const std::int64_t total = warp_sum(own_total) * sizes.kv_heads;
    size_ = std::max<std::int64_t>(ceil_div(total, work.plan.schedule.workers), int{kLeastShare});
    std::int64_t before = worker * size_;
    left_ = std::min(size_, total - before);
    if (threadIdx.x == 0 && chunk == 0 && work.plan.units > work.plan.schedule.workers) {
      work.splits[worker].pieces = 0;
    }
    if (left_ <= 0) return;

    for (int rows = 0;; rows += kWarp) {
      const std::int64_t weight = weight_at(rows + lane_index());
      const std::int64_t through = warp_running_sum(weight) * sizes.kv_heads;
      const unsigned past = __ballot_sync(kAllLanes, through > before);
      if (past != 0) {
        const int lane = __ffs(past) - 1;
        const std::int64_t unit_weight = shuffle(weight, lane);
        before -= shuffle(through, lane) - unit_weight * sizes.kv_heads;
        const std::int64_t kv_head = before / unit_weight;
        unit_ = (rows + lane) * sizes.kv_heads + static_cast<int>(kv_head);
        offset_ = static_cast<int>(before - kv_head * unit_weight);
        return;
      }
      before -= shuffle(through, kWarp - 1);
    }
  }

  [[nodiscard]] __device__ __forceinline__ bool has_more() const { return left_ > 0; }

  /// Whoever starts a unit records how it is split.
  __device__ __forceinline__ Segment next(const Work& work) {
    const Plan& plan = work.plan;
    const auto [worker, chunk] = plan.by_chunks.divide(blockIdx.x);
    const Assignment assignment = assignment_of(plan, unit_, chunk);
    const Span span = span_of(work.problem, assignment.row);
    const int weight = weight_of(span);
    const int end = static_cast<int>(std::min<std::int64_t>(weight, offset_ + left_));
    const bool starts = offset_ == 0;
    const bool ends = end == weight;
    if (threadIdx.x == 0 && chunk == 0 && starts) {
      const int pieces = ends ? 1 : 1 + static_cast<int>(ceil_div(weight - end, size_));
      work.splits[plan.units > plan.schedule.workers ? worker : unit_] = {unit_, worker, pieces,
                                                                          span.skipped};
    }
    const auto tile_at = [&](int offset) {
      return first_tile(span) + std::max(offset - kUnitOverhead, 0);
    };
    const Segment segment{assignment,
                          span,
                          tile_at(offset_),
                          plan.schedule.warps,
                          tile_at(end),
                          ends && work.problem.appends() && !span.skipped,
                          starts && ends ? -1 : piece_of(blockIdx.x, starts)};
    left_ -= end - offset_;
    offset_ = 0;
    ++unit_;
    return segment;
  }

  static __device__ __forceinline__ int piece_of(int block, bool starts_unit) {
    return 2 * block + (starts_unit ? 1 : 0);
  }

 private:
  static __device__ __forceinline__ int weight_of(const Span& span) {
    return kUnitOverhead + end_tile(span) - first_tile(span);
  }

  std::int64_t size_ = 0;
  std::int64_t left_ = 0;
  int unit_ = 0;
  int offset_ = 0;
};

}  // namespace warpfuse::cuda::decoding
