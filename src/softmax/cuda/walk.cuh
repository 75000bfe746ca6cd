// A team's way through its rows. Its threads hold the same columns of each, so they find their
// places once, and keep in registers whatever the rows share.
#pragma once

#include <cstdint>

#include "core/indexer.hpp"
#include "softmax/cuda/place.cuh"
#include "softmax/cuda/row_merge.cuh"

namespace warpfuse::cuda {

/// A plan, as a kernel takes it.
template <int Rank>
struct Course {
  Course(const SoftmaxPlan& plan, const Operand& frame, std::int64_t length)
      : tiling(plan, frame, length),
        kept_count(iteration_count(plan.walks.kept)),
        walked_count(iteration_count(plan.walks.walked)),
        splits(plan.walks.splits),
        splits_inner(plan.rows.teams.shift == 0 &&
                     step_length(plan.walks.walked[0], 1) < step_length(plan.walks.kept[0], 1)),
        inner(splits_inner ? splits : kept_count),
        kept(plan.walks.kept),
        walked(plan.walks.walked) {}

  RowTiling tiling;
  std::int64_t kept_count;
  std::int64_t walked_count;
  std::int64_t splits;
  /// Neighbouring teams should take neighbouring rows.
  bool splits_inner;
  Divisor inner;
  Indexer<Rank> kept;
  Indexer<Rank> walked;
};

/// A thread's part of one row.
struct RowPart {
  Offsets at;
  Place place;
  /// Negative if the team has no row at this step.
  std::int64_t row;
  std::int64_t piece;
};

template <class Access>
class Walk {
 public:
  __device__ __forceinline__ Walk(const Course<Access::kRank>& course, unsigned block_index)
      : course_(course) {
    const Teams teams = Access::teams(course.tiling.teams);
    const auto [group, piece] = course.tiling.block(block_index);
    const auto [outer, inner] =
        course.inner.divide(group * teams.per_block() + teams.team_of(static_cast<int>(threadIdx.x)));
    piece_ = piece;
    kept_ = course.splits_inner ? outer : inner;
    split_ = course.splits_inner ? inner : outer;
    if (split_ >= course.splits || kept_ >= course.kept_count) split_ = course.walked_count;
    origin_ = course.kept(kept_);
    place_ = course.tiling.template place<Access::kWidth>(teams, piece, origin_[0] + course.walked(split_)[0]);
  }

  /// Calls `visit(part, is_first)` for each step, equally often in every thread.
  template <class Visit>
  __device__ __forceinline__ void for_each_row(const Visit& visit) const {
    std::int64_t done = 0;
#pragma unroll 1
    do {
      visit(row_after(done), done == 0);
      done += course_.splits;
    } while (Access::kWalks && done < course_.walked_count);
  }

  [[nodiscard]] __device__ __forceinline__ RowPart first_row() const { return row_after(0); }
  [[nodiscard]] __device__ __forceinline__ const Offsets& origin() const { return origin_; }
  [[nodiscard]] __device__ __forceinline__ std::int64_t split() const { return split_; }

 private:
  [[nodiscard]] __device__ __forceinline__ RowPart row_after(std::int64_t done) const {
    const std::int64_t position = done + split_;
    const bool live = position < course_.walked_count;
    return {advanced(origin_, course_.walked(position)), place_.only_if(live),
            live ? position * course_.kept_count + kept_ : -1, piece_};
  }

  const Course<Access::kRank>& course_;
  std::int64_t piece_;
  std::int64_t kept_;
  std::int64_t split_;
  Offsets origin_;
  Place place_;
};

}  // namespace warpfuse::cuda
