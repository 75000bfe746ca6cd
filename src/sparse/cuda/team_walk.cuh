// The heart of a product with a matrix. A block stages its entries in shared memory; then each team
// walks an equal run of them, and adds up multiples of x's rows until it meets a *mark*.
#pragma once

#include "sparse/cuda/lanes.cuh"
#include "sparse/cuda/schedule.hpp"

namespace warpfuse::sparse_family {

template <class T, class Index, class Mark>
class StagedEntries {
 public:
  /// A gap after every 32 entries puts the teams of a warp on different banks.
  static WARPFUSE_SHARED int slot(unsigned entry) { return entry + entry / kWarp * kQuad; }
  static WARPFUSE_SHARED int slots(int capacity) { return slot((capacity + 31) & ~31); }
  static int bytes(int capacity) {
    return slots(capacity) * static_cast<int>(sizeof(T) + sizeof(Index) + sizeof(Mark));
  }

  __device__ __forceinline__ StagedEntries(void* storage, int capacity)
      : values(static_cast<T*>(storage)),
        sources(reinterpret_cast<Index*>(values + slots(capacity))),
        marks(reinterpret_cast<Mark*>(sources + slots(capacity))) {}

  T* values;
  Index* sources;  ///< rows of x
  Mark* marks;     ///< 0 for none
};

/// A thread's team, and that team's run of a block's entries.
struct Team {
  int number;
  int lane;
  int run;

  static __device__ __forceinline__ Team of(const Slicing& slices, int entries) {
    const int per_team =
        (entries + (kBlock >> slices.lanes_log2) - 1) << slices.lanes_log2 >> cuda::kBlockLog2;
    return {static_cast<int>(threadIdx.x) >> slices.lanes_log2,
            static_cast<int>(threadIdx.x) & ((1 << slices.lanes_log2) - 1),
            max((per_team + kGathersAtOnce - 1) & -kGathersAtOnce, kGathersAtOnce)};
  }

  __device__ __forceinline__ int first() const { return number * run; }
};

/// Calls `finish(mark, sums)` after each marked entry, and returns the sums since the last. It goes
/// on to a multiple of `kGathersAtOnce`, and reads every source. `x` is at the lane's column, or at
/// any other that exists.
template <class Stored, int Width, class T, class Index, class Mark, class Finish>
__device__ __forceinline__ Lane<T, Width> walk(const StagedEntries<T, Index, Mark>& staged,
                                               int begin, int end, RowFinder<Stored, Index> x,
                                               const Finish& finish) {
  const auto quad = [](const auto* array, int slot) {
    using Element = std::remove_cvref_t<decltype(*array)>;
    return *reinterpret_cast<const Lane<Element, kQuad>*>(array + slot);
  };
  Lane<T, Width> sums{};
#pragma unroll 1
  for (int entry = begin; entry < end; entry += kGathersAtOnce) {
    const int slot = staged.slot(entry);
    StoredLane<Stored, Width> rows[kGathersAtOnce];
#pragma unroll
    for (int first = 0; first < kGathersAtOnce; first += kQuad) {
      const auto sources = quad(staged.sources, slot + first);
#pragma unroll
      for (int i = 0; i < kQuad; ++i) rows[first + i].load(x[sources.at[i]]);
    }
#pragma unroll
    for (int first = 0; first < kGathersAtOnce; first += kQuad) {
      const auto values = quad(staged.values, slot + first);
      const auto marks = quad(staged.marks, slot + first);
#pragma unroll
      for (int i = 0; i < kQuad; ++i) {
        rows[first + i].add_times(values.at[i], sums);
        if (marks.at[i] != 0) finish(marks.at[i], std::exchange(sums, {}));
      }
    }
  }
  return sums;
}

/// The same, an entry at a time, where some sources are negative and are skipped.
template <class Stored, int Width, class T, class Index, class Mark, class Finish>
__device__ __forceinline__ Lane<T, Width> walk_past_padding(
    const StagedEntries<T, Index, Mark>& staged, int begin, int end, RowFinder<Stored, Index> x,
    const Finish& finish) {
  Lane<T, Width> sums{};
#pragma unroll 1
  for (int entry = begin; entry < end; ++entry) {
    const int slot = staged.slot(entry);
    if (staged.sources[slot] >= 0) {
      StoredLane<Stored, Width> row;
      row.load(x[staged.sources[slot]]);
      row.add_times(staged.values[slot], sums);
    }
    if (staged.marks[slot] != 0) finish(staged.marks[slot], std::exchange(sums, {}));
  }
  return sums;
}

}  // namespace warpfuse::sparse_family
