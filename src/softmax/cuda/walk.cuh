// A team's way through its rows. Its threads hold the same columns of each, so they find their
// places once, and keep whatever the rows share.
#pragma once

#include <cstdint>

#include "core/indexer.hpp"
#include "softmax/cuda/place.cuh"
#include "softmax/cuda/plan.hpp"
#include "softmax/cuda/row_operand.hpp"

namespace warpfuse::cuda {

/// A plan, as a kernel takes it. Each block takes one piece of the rows of a group of teams.
template <int Rank>
struct Course {
  Course(const SoftmaxPlan& plan, const Operand& frame, const Dim& axis)
      : teams(plan.rows.teams),
        lead(lead_of(frame, plan.rows.batch.width)),
        steps(static_cast<int>(plan.walks.steps())),
        evenly(plan.walks.walked.size() == 1),
        prefetch(evenly && plan.rows.prefetch),
        // Blocks that run together should read neighbouring memory.
        pieces_inner(teams.shift == 0),
        axis(axis),
        stride(advanced({}, plan.walks.walked[0].strides, plan.walks.splits)),
        kept_count(iteration_count(plan.walks.kept)),
        walked_count(iteration_count(plan.walks.walked)),
        splits(plan.walks.splits),
        run(plan.walks.run),
        inner_blocks(pieces_inner ? plan.rows.pieces : plan.groups()),
        by_run(run),
        by_splits(splits),
        kept(plan.walks.kept),
        walked(plan.walks.walked) {}

  /// Whether the operand in `slot` may differ from one step to the next.
  [[nodiscard]] bool varies(int slot) const { return !evenly || stride[slot] != 0; }

  Teams teams;
  int lead;
  int steps;
  /// Every step moves by `stride`.
  bool evenly;
  bool prefetch;
  bool pieces_inner;
  Dim axis;
  Offsets stride;
  std::int64_t kept_count;
  std::int64_t walked_count;
  std::int64_t splits;
  std::int64_t run;
  Divisor inner_blocks;
  Divisor by_run;
  Divisor by_splits;
  Indexer<Rank> kept;
  Indexer<Rank> walked;
};

/// What follows from a thread's number alone.
struct Post {
  std::int64_t piece;
  std::int64_t kept;
  std::int64_t split;
};

/// Every thread of a block takes the same number of steps, and holds nothing in those it has no row
/// for.
template <class Access>
class Walk {
 public:
  __device__ __forceinline__ Walk(const Course<Access::kRank>& course, unsigned block)
      : course_(course), block_(block) {
    const Post own = post();
    const bool has_last_step = (course.steps - 1) * course.splits + own.split < course.walked_count;
    live_steps_ = own.kept >= course.kept_count ? 0
                  : has_last_step               ? course.steps
                                                : course.steps - 1;
    go_to(own, own.split);
  }

  /// Each operand's offset of the thread's first element.
  Offsets at;
  Place place;

  [[nodiscard]] __device__ __forceinline__ bool is_first() const { return step_ == 0; }
  [[nodiscard]] __device__ __forceinline__ bool foresees_next() const {
    return course_.prefetch && step_ + 1 < live_steps_;
  }

  /// False at the end.
  __device__ __forceinline__ bool advance() {
    if (++step_ == course_.steps) return false;
    if (course_.evenly) {
      at = advanced(at, course_.stride);
      if (step_ >= live_steps_) place.last = 0;
    } else {
      const Post own = post();
      go_to(own, position(own));
    }
    return true;
  }

  __device__ __forceinline__ void return_to_start() {
    const Post own = post();
    step_ = 0;
    go_to(own, own.split);
  }

  [[nodiscard]] __device__ __forceinline__ std::int64_t piece() const { return post().piece; }
  /// Negative if the team has no row at this step.
  [[nodiscard]] __device__ __forceinline__ std::int64_t row() const {
    const Post own = post();
    return step_ < live_steps_ ? position(own) * course_.kept_count + own.kept : -1;
  }

  /// Worked out anew at each of its rare uses, to leave the registers to the row.
  [[nodiscard]] __device__ __forceinline__ Post post() const {
    unsigned block = block_;
    asm volatile("" : "+r"(block));
    const Teams teams = Access::teams(course_.teams);
    const auto [outer_block, inner_block] = course_.inner_blocks.divide(block);
    const std::int64_t group = course_.pieces_inner ? outer_block : inner_block;
    const auto [runs, within_run] = course_.by_run.divide(
        group * teams.per_block() + teams.team_of(static_cast<int>(threadIdx.x)));
    const auto [rounds, split] = course_.by_splits.divide(runs);
    return {course_.pieces_inner ? inner_block : outer_block, rounds * course_.run + within_run,
            split};
  }

 private:
  [[nodiscard]] __device__ __forceinline__ std::int64_t position(const Post& own) const {
    return step_ * course_.splits + own.split;
  }

  __device__ __forceinline__ void go_to(const Post& own, std::int64_t position) {
    const Teams teams = Access::teams(course_.teams);
    const Offsets row = advanced(course_.kept(own.kept), course_.walked(position));
    const int lead = (course_.lead + static_cast<int>(row[0])) & (Access::kWidth - 1);
    const std::int64_t column =
        own.piece * (Access::kSize << teams.lanes_log2) +
        (teams.lane_of(static_cast<int>(threadIdx.x)) * Access::kWidth - lead);
    at = advanced(row, course_.axis.strides, column);
    place = Place::at<Access::kWidth, Access::kSize / Access::kWidth>(column, teams.lanes_log2,
                                                                      course_.axis.size);
    if (step_ >= live_steps_) place.last = 0;
  }

  const Course<Access::kRank>& course_;
  unsigned block_;
  int step_ = 0;
  int live_steps_;
};

}  // namespace warpfuse::cuda
