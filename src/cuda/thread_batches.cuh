#pragma once

#include "core/indexer.hpp"
#include "cuda/launch.cuh"

namespace warpfuse::cuda {

/// Deals a whole Loop out to a grid, one batch to each thread.
template <int Rank = kMaxLoopRank>
class ThreadBatches {
 public:
  ThreadBatches(const Loop& loop, Batch batch)
      : strides_(loop[0].strides), tiling_(loop, batch, kWarpLog2), runs_(outer_dims(loop)) {}

  struct Mine {
    Offsets offsets;
    Share share;  ///< nothing remains for a spare thread
  };

  [[nodiscard]] Grid grid() const { return {ceil_div(tiling_.slots(), kBlock)}; }
  [[nodiscard]] __device__ const Offsets& strides() const { return strides_; }

  /// `batch` is the constructor's, given again as a constant for the compiler.
  [[nodiscard]] __device__ __forceinline__ Mine mine(Batch batch) const {
    const auto [run, first, share] = tiling_.place(global_thread(), batch);
    return {advanced(runs_(run), strides_, first),
            {share.step, global_thread() < tiling_.slots() ? share.remaining : 0}};
  }

 private:
  Offsets strides_;
  Tiling tiling_;
  Indexer<Rank> runs_;
};

}  // namespace warpfuse::cuda
