// Which elements of which row a thread holds.
//
// A row's packs are cut where the *frame*, the operand that is written, is aligned. So a row may
// start and end inside a pack, and the frame's alignment may differ from row to row.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/launch.cuh"
#include "softmax/cuda/plan.hpp"
#include "softmax/cuda/row_operand.hpp"

namespace warpfuse::cuda {

/// A bit for each of a thread's N elements.
template <int N>
using Bits = std::conditional_t<N <= 32, std::uint32_t, std::uint64_t>;

template <class Word>
__device__ __forceinline__ bool has_bit(Word bits, int i) {
  return (static_cast<std::uint32_t>(bits >> (i & 32)) & 1U << (i & 31)) != 0;
}

struct Place {
  std::int64_t column;  ///< of the first pack; negative if the row starts inside it
  int step;             ///< columns from one pack to the next
  int packs;            ///< that hold some of the row
  /// The thread's elements from `first` to before `last` are the row's.
  int first;
  int last;

  template <int N>
  [[nodiscard]] __device__ __forceinline__ Bits<N> inside() const {
    constexpr Bits<N> kAll = ~Bits<N>{0};
    return last == 0 ? 0 : kAll >> (8 * sizeof(kAll) - last) & kAll << first;
  }

  /// `Count` of the packs, after the first `skipped`.
  template <int Width, int Count>
  [[nodiscard]] __device__ __forceinline__ Place part(int skipped) const {
    return {column + skipped * step, step, min(max(packs - skipped, 0), Count), skipped == 0 ? first : 0,
            min(max(last - skipped * Width, 0), Count * Width)};
  }

  [[nodiscard]] __device__ __forceinline__ Place only_if(bool live) const {
    return {column, step, live ? packs : 0, first, live ? last : 0};
  }
};

/// Deals a plan out to the grid. Each block takes one piece of a group of teams' rows.
class RowTiling {
 public:
  RowTiling(const SoftmaxPlan& plan, const Operand& frame, std::int64_t length)
      : teams(plan.rows.teams),
        packs(plan.rows.batch.packs),
        length(length),
        lead_(lead_of(frame, plan.rows.batch.width)),
        // Blocks that run together should read neighbouring memory.
        pieces_inner_(teams.shift == 0),
        split_(plan.rows.pieces > 1),
        inner_(pieces_inner_ ? plan.rows.pieces : plan.groups()) {}

  struct Block {
    std::int64_t group;
    std::int64_t piece;
  };

  [[nodiscard]] __device__ __forceinline__ Block block(unsigned index) const {
    if (!split_) return {index, 0};
    const auto [outer, inner] = inner_.divide(index);
    return pieces_inner_ ? Block{outer, inner} : Block{inner, outer};
  }

  template <int Width>
  [[nodiscard]] __device__ __forceinline__ Place place(Teams known_teams, std::int64_t piece,
                                                       std::int64_t frame_offset) const {
    const int lead = (lead_ + static_cast<int>(frame_offset)) & (Width - 1);
    const int step = Width << known_teams.lanes_log2;
    const std::int64_t column =
        piece * (packs * step) + (known_teams.lane_of(static_cast<int>(threadIdx.x)) * Width - lead);
    const int remaining = share_of(step, length - column).remaining;
    const int held = min(packs, max(remaining + step - 1, 0) / Width >> known_teams.lanes_log2);
    const int last = held == 0 ? 0 : (held - 1) * Width + min(Width, remaining - (held - 1) * step);
    return {column, step, held, column < 0 ? lead : 0, last};
  }

  Teams teams;
  int packs;
  std::int64_t length;

 private:
  int lead_;
  bool pieces_inner_;
  bool split_;
  Divisor inner_;
};

/// The bits of all the elements that `for_each_held` visits.
template <class Access>
__device__ __forceinline__ Bits<Access::kSize> all_held(int packs) {
  const int count = (packs * Access::kWidth + Access::kGroup - 1) & -Access::kGroup;
  return Place{.last = count}.inside<Access::kSize>();
}

/// Calls `f(i)` for a thread's elements, skipping the groups that no thread of the grid holds.
template <class Access, class F>
__device__ __forceinline__ void for_each_held(int packs, const F& f) {
#pragma unroll
  for (int group = 0; group < Access::kSize; group += Access::kGroup) {
    if (group > 0 && group >= packs * Access::kWidth) break;
#pragma unroll
    for (int i = 0; i < Access::kGroup; ++i) f(group + i);
  }
}

}  // namespace warpfuse::cuda
