// Which tiles a block takes. Every block works this out from the lengths, so a captured graph stays
// balanced as they change.
#pragma once

#include "decode/cuda/segments.cuh"

namespace warpfuse::cuda::decoding {

__device__ __forceinline__ Assignment assignment_in_cluster(const Plan& plan) {
  const auto [unit, chunk] = plan.by_chunks.divide(blockIdx.x >> plan.schedule.cluster_log2);
  return assignment_of(plan, unit, chunk);
}

/// The blocks of a cluster take turns along the unit's tiles.
template <bool Plain>
__device__ __forceinline__ Segment segment_in_cluster(const Work& work, IntegerWords length) {
  const Plan& plan = work.plan;
  const int cluster_log2 = plan.schedule.cluster_log2;
  const Assignment assignment = assignment_in_cluster(plan);
  const Span span = span_of(work.problem, length);
  const int last_rank = (1 << cluster_log2) - 1;
  const int rank = blockIdx.x & last_rank;
  const int turn = warps_of<Plain>(plan) * kTileKeys;
  const int first = first_tile_position(span);
  const int end = end_position(work.problem, span);
  const auto takes = [&](int position) {
    return end > span.cached &&
           (static_cast<unsigned>(position - first) / turn & last_rank) == rank;
  };
  return {assignment,
          span,
          first + rank * turn,
          turn << cluster_log2,
          end,
          takes(span.cached) || takes(end - 1),
          takes(end - 1) && assignment.chunk == 0,
          -1,
          true};
}

/// Lays all units end to end, each as its overhead and then its tiles, and walks one worker's
/// share. A worker passes over a unit of which it has only overhead. The plan makes sure that the
/// whole fits 31 bits.
class WorkerShare {
 public:
  static __device__ __forceinline__ IntegerWords length_at(const Attention& problem, int row) {
    return fresh_length(problem, std::min(row, problem.sizes.batch - 1));
  }

  /// One empty segment. No located share equals it, since those have a size.
  static __device__ __forceinline__ WorkerShare stand_in() {
    WorkerShare share;
    share.left_ = 1;
    return share;
  }

  bool operator==(const WorkerShare&) const = default;

  /// By whole warps. Lane l brings the length at l.
  __device__ __forceinline__ void locate(const Work& work, IntegerWords first_length) {
    const Attention& problem = work.problem;
    const int batch = problem.sizes.batch;
    const int kv_heads = problem.sizes.kv_heads;
    const auto weight_at = [&](int row, IntegerWords length) {
      return row < batch ? kUnitOverhead + tiles_of(problem, span_of(problem, length)) : 0;
    };
    int own_total = 0;
#pragma unroll 2
    for (int rows = kWarp; rows < batch; rows += kWarp) {
      own_total += weight_at(rows + lane_index(), length_at(problem, rows + lane_index()));
    }
    own_total += weight_at(lane_index(), first_length);
    const int total = __reduce_add_sync(kAllLanes, own_total) * kv_heads;
    size_ = std::max(work.plan.by_workers.divide(total - 1).quotient + 1, int{kLeastShare});
    int before = work.plan.by_chunks.divide(blockIdx.x).quotient * size_;
    left_ = std::min(size_, total - before);
    if (left_ <= 0) return;

    IntegerWords length = first_length;
#pragma unroll 1
    for (int rows = 0;; length = length_at(problem, rows + lane_index())) {
      const int weight = weight_at(rows + lane_index(), length);
      const int through = warp_running_sum(weight) * kv_heads;
      const unsigned past = __ballot_sync(kAllLanes, through > before);
      if (past != 0) {
        const int lane = __ffs(past) - 1;
        const int unit_weight = shuffle(weight, lane);
        before -= shuffle(through, lane) - unit_weight * kv_heads;
        const int kv_head = static_cast<unsigned>(before) / unit_weight;
        unit_ = (rows + lane) * kv_heads + kv_head;
        const int past_overhead = before - kv_head * unit_weight - kUnitOverhead;
        offset_ = std::max(past_overhead, 0);
        left_ += std::min(past_overhead, 0);
        length_ = shuffle(length, lane);
        return;
      }
      before -= shuffle(through, kWarp - 1);
      rows += kWarp;
      // In a guess, the lengths may have changed since they were added up.
      if (rows >= batch) {
        left_ = 0;
        return;
      }
    }
  }

  [[nodiscard]] __device__ __forceinline__ bool has_more() const { return left_ > 0; }

  template <bool Plain>
  [[nodiscard]] __device__ __forceinline__ Segment segment(const Work& work) const {
    const Plan& plan = work.plan;
    const Span span = span_of(work.problem, length_);
    const int tiles = tiles_of(work.problem, span);
    const int end = std::min(tiles, offset_ + left_);
    const bool starts = offset_ == 0;
    const bool ends = end == tiles;
    const int first = first_tile_position(span);
    const int until = std::min(first + end * kTileKeys, end_position(work.problem, span));
    const int chunk = plan.by_chunks.divide(blockIdx.x).remainder;
    const bool appends = until > span.cached;
    return {assignment_of(plan, unit_, chunk),
            span,
            first + offset_ * kTileKeys,
            warps_of<Plain>(plan) * kTileKeys,
            until,
            appends,
            appends && ends && chunk == 0,
            starts && ends ? -1 : piece_of(blockIdx.x, starts),
            offset_ + left_ <= tiles + kUnitOverhead};
  }

  /// Before any segment: a worker that starts no unit has cut none.
  static __device__ __forceinline__ void clear_split(const Work& work) {
    const Plan& plan = work.plan;
    const auto [worker, chunk] = plan.by_chunks.divide(blockIdx.x);
    if (threadIdx.x == 0 && chunk == 0 && plan.units > plan.schedule.workers)
      work.splits[worker].pieces = 0;
  }

  /// Moves past the segment. Whoever starts a unit records how it is split.
  __device__ __forceinline__ void advance(const Work& work, const Segment& segment) {
    const Plan& plan = work.plan;
    const auto [worker, chunk] = plan.by_chunks.divide(blockIdx.x);
    left_ -= tiles_of(work.problem, segment.span) - offset_;
    if (threadIdx.x == 0 && chunk == 0 && offset_ == 0) {
      const int pieces = 1 + static_cast<unsigned>(std::max(-left_, 0) + size_ - 1) / size_;
      work.splits[plan.units > plan.schedule.workers ? worker : unit_] = {unit_, worker, pieces,
                                                                          segment.span.skipped};
    }
    left_ -= kUnitOverhead;
    offset_ = 0;
    ++unit_;
    if (has_more()) length_ = fresh_length(work.problem, plan.by_kv_heads.divide(unit_).quotient);
  }

  static __device__ __forceinline__ int piece_of(int block, bool starts_unit) {
    return 2 * block + (starts_unit ? 1 : 0);
  }

 private:
  /// An empty unit counts as one, so that some worker writes its zeros.
  static __device__ __forceinline__ int tiles_of(const Attention& problem, const Span& span) {
    const unsigned slots = end_position(problem, span) - first_tile_position(span);
    return std::max((slots + kTileKeys - 1) / kTileKeys, 1U);
  }

  int size_ = 0;
  int unit_ = 0;
  int offset_ = 0;  ///< in the unit's tiles
  int left_ = 0;    ///< from there on
  IntegerWords length_{};
};

/// A block's segments, under either kind of Schedule. It may start as a guess, from lengths that
/// the kernel before this one can still change: the segment is then a possible one, and never none.
template <Route Way>
class Share {
  static constexpr bool kPlain = Way != Route::general;

 public:
  static __device__ __forceinline__ bool by_workers(const Work& work) {
    return kPlain ? Way == Route::plain_workers : work.plan.schedule.workers > 0;
  }

  /// Starts the load that `locate` needs first, so that other work can fill the wait.
  static __device__ __forceinline__ IntegerWords first_length(const Work& work) {
    return by_workers(work) ? WorkerShare::length_at(work.problem, lane_index())
                            : fresh_length(work.problem, assignment_in_cluster(work.plan).row);
  }

  /// By whole warps, as are the next two.
  __device__ __forceinline__ void locate(const Work& work, IntegerWords first_length) {
    if (by_workers(work)) {
      worker_.locate(work, first_length);
    } else {
      length_ = first_length;
    }
  }

  __device__ __forceinline__ void guess(const Work& work, IntegerWords first_length) {
    locate(work, first_length);
    if (!has_more(work)) worker_ = WorkerShare::stand_in();
  }

  /// Replaces the guess, and returns whether it was right.
  __device__ __forceinline__ bool confirm(const Work& work, IntegerWords first_length) {
    const Share guessed = *this;
    locate(work, first_length);
    return worker_ == guessed.worker_ && length_ == guessed.length_;
  }

  [[nodiscard]] __device__ __forceinline__ bool has_more(const Work& work) const {
    return !by_workers(work) || worker_.has_more();
  }

  [[nodiscard]] __device__ __forceinline__ Segment segment(const Work& work) const {
    return by_workers(work) ? worker_.segment<kPlain>(work)
                            : segment_in_cluster<kPlain>(work, length_);
  }

  __device__ __forceinline__ void advance(const Work& work, const Segment& segment) {
    if (by_workers(work)) worker_.advance(work, segment);
  }

 private:
  WorkerShare worker_;
  IntegerWords length_{};  ///< of a cluster's row
};

}  // namespace warpfuse::cuda::decoding
