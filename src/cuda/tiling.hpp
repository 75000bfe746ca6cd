// How threads share the elements of a Loop. Plain C++, so that plans can be tested without a GPU.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/divisor.hpp"
#include "core/loop.hpp"
#include "core/operand.hpp"

namespace warpfuse::cuda {

inline constexpr int kWarpLog2 = 5;
inline constexpr int kWarp = 1 << kWarpLog2;
inline constexpr int kBlockLog2 = 8;
inline constexpr int kBlock = 1 << kBlockLog2;
inline constexpr int kWarpsPerBlock = kBlock / kWarp;
/// Blocks in a cluster: what every card with clusters allows, and what some do.
inline constexpr int kPortableCluster = 8;
inline constexpr int kMaxCluster = 16;

/// The widest access that a thread can make.
inline constexpr int kPackBytes = 16;
constexpr int pack_width(DType stored) { return kPackBytes / itemsize(stored); }
template <class Stored>
inline constexpr int kPackWidth = kPackBytes / sizeof(Stored);

/// The least that memory moves at once.
inline constexpr int kSectorBytes = 32;

/// Some plans are made for an H100 whatever the card, so that scratch is known without asking it.
inline constexpr int kPlannedMultiprocessors = 132;

/// Packed kernels index at most this many dimensions, which keeps their parameters small.
inline constexpr int kPackedRank = 3;

/// A thread's elements are packs of `width` neighbours, `packs` of them, loaded together.
struct Batch {
  int width;
  int packs;

  [[nodiscard]] constexpr int size() const { return width * packs; }
};

/// A block's threads form teams, one for each row. A team's *lanes* are the threads whose numbers
/// differ only in bits [shift, shift + lanes_log2).
struct Teams {
  int lanes_log2;
  /// 0 makes a team's lanes neighbours. Otherwise neighbours are on different rows.
  int shift;

  [[nodiscard]] WARPFUSE_SHARED int lanes() const { return 1 << lanes_log2; }
  [[nodiscard]] WARPFUSE_SHARED int per_block() const { return kBlock >> lanes_log2; }
  [[nodiscard]] WARPFUSE_SHARED int lane_of(int thread) const {
    return (thread >> shift) & (lanes() - 1);
  }
  [[nodiscard]] WARPFUSE_SHARED int team_of(int thread) const {
    return shift == 0 ? thread >> lanes_log2 : thread & (per_block() - 1);
  }
};

/// Where a thread's batch lies in a run: pack p starts p·step elements after the first.
struct Share {
  int step;       ///< a power of two
  int remaining;  ///< from the first element to the run's end; capped, and negative past the end
};

WARPFUSE_SHARED Share share_of(int step, std::int64_t remaining) {
  return {step, static_cast<int>(std::min<std::int64_t>(remaining, 1 << 30))};
}

/// Cuts the runs (the innermost dimension) of a loop into *slots*, each one batch for one thread.
/// A *span* of neighbouring slots interleaves its packs, so that each load is coalesced.
class Tiling {
 public:
  Tiling(const Loop& loop, Batch batch, int widest_span_log2)
      : length_(loop[0].size),
        span_log2_(
            std::min({ceil_log2(ceil_div(length_, batch.size())), widest_span_log2, kWarpLog2})) {
    const std::int64_t per_run = round_up(ceil_div(length_, batch.size()), 1 << span_log2_);
    slots_ = per_run * iteration_count(outer_dims(loop));
    one_run_ = slots_ == per_run;
    if (!one_run_) per_run_ = Divisor(per_run);
  }

  struct Place {
    std::int64_t run;
    std::int64_t first;  ///< within the run
    Share share;
  };

  [[nodiscard]] WARPFUSE_SHARED std::int64_t slots() const { return slots_; }

  [[nodiscard]] WARPFUSE_SHARED Place place(std::int64_t slot, Batch batch) const {
    const auto [run, within] = one_run_ ? Divisor::Result{0, slot} : per_run_.divide(slot);
    const std::int64_t in_span = within & ((1 << span_log2_) - 1);
    const std::int64_t first = (within - in_span) * batch.size() + in_span * batch.width;
    return {run, first, share_of(batch.width << span_log2_, length_ - first)};
  }

 private:
  std::int64_t length_;
  int span_log2_;
  bool one_run_;
  std::int64_t slots_;
  Divisor per_run_;
};

}  // namespace warpfuse::cuda
