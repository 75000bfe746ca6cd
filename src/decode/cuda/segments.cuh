// Which tiles a block takes. Every block works this out from the lengths, so a captured graph stays
// balanced as they change.
#pragma once

#include "decode/cuda/work.cuh"

namespace warpfuse::cuda::decoding {

/// The high word is 0 for an i32.
struct IntegerWords {
  unsigned low;
  unsigned high;
};

/// Reads past the L1 cache. It may thus come before await_predecessor too, as a hint: no stale
/// line is left for a later read to find.
__device__ __forceinline__ IntegerWords fresh_integer(const Operand& array, std::int64_t offset) {
  const bool wide = array.dtype == DType::i64;
  const unsigned* words = array.as<unsigned>() + (wide ? 2 * offset : offset);
  return {__ldcg(words), wide ? __ldcg(words + 1) : 0};
}

__device__ __forceinline__ IntegerWords fresh_length(const Attention& problem, int row) {
  if (!problem.lengths.given()) return {static_cast<unsigned>(problem.common_length), 0};
  return fresh_integer(problem.lengths, problem.lengths.offset(row));
}

__device__ __forceinline__ Span span_of(const Attention& problem, IntegerWords length) {
  return span_of_length(problem, length.high == 0 ? static_cast<int>(length.low) : -1);
}

/// A block's part of one unit. Its warp w takes the tiles at positions first + 16w, and then each
/// `step` further, up to `end`.
struct Segment : Assignment {
  Span span;
  int first;
  int step;
  int end;
  /// Some of its tiles hold appended tokens. Those can span two tiles, and so two blocks.
  bool appends;
  /// It is the one block that writes them to the caches.
  bool stores;
  /// Where in scratch the result goes, or -1 if it stays on the chip.
  int piece;
  /// Whether the block has no more to do after this.
  bool last;
};

__device__ __forceinline__ int first_tile_position(const Span& span) {
  return span.first & -kTileKeys;
}

/// The blocks of a cluster take turns along the unit's tiles.
template <bool Plain>
__device__ __forceinline__ Segment segment_in_cluster(const Work& work) {
  const Plan& plan = work.plan;
  const int cluster_log2 = plan.schedule.cluster_log2;
  const auto [unit, chunk] = plan.by_chunks.divide(blockIdx.x >> cluster_log2);
  const Assignment assignment = assignment_of(plan, unit, chunk);
  const Span span = span_of(work.problem, fresh_length(work.problem, assignment.row));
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
          takes(end - 1) && chunk == 0,
          -1,
          true};
}

/// Lays all units end to end, each as its overhead and then its tiles, and walks one worker's
/// share. A worker passes over a unit of which it has only overhead. The plan makes sure that the
/// whole fits 31 bits.
class WorkerShare {
 public:
  /// By whole warps.
  __device__ __forceinline__ void locate(const Work& work) {
    const Attention& problem = work.problem;
    const int batch = problem.sizes.batch;
    const int kv_heads = problem.sizes.kv_heads;
    const auto length_at = [&](int row) { return fresh_length(problem, std::min(row, batch - 1)); };
    const auto weight_at = [&](int row, IntegerWords length) {
      return row < batch ? kUnitOverhead + tiles_of(problem, span_of(problem, length)) : 0;
    };
    const IntegerWords first_length = length_at(lane_index());
    int own_total = 0;
#pragma unroll 2
    for (int rows = kWarp; rows < batch; rows += kWarp) {
      own_total += weight_at(rows + lane_index(), length_at(rows + lane_index()));
    }
    own_total += weight_at(lane_index(), first_length);
    const int total = __reduce_add_sync(kAllLanes, own_total) * kv_heads;
    size_ = std::max(work.plan.by_workers.divide(total - 1).quotient + 1, int{kLeastShare});
    int before = work.plan.by_chunks.divide(blockIdx.x).quotient * size_;
    left_ = std::min(size_, total - before);
    if (left_ <= 0) return;

    IntegerWords length = first_length;
#pragma unroll 1
    for (int rows = 0;; length = length_at(rows + lane_index())) {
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
      // As a hint, the lengths may have changed since they were added up.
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

}  // namespace warpfuse::cuda::decoding
