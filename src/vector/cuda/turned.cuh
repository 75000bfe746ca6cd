// A third access, beside Packed and Strided, for operands that lie across the result's lines.
//
// A block takes a tile. Neighbouring threads go along its *width*, as the result does. They read a
// turned operand along its *height* instead, and exchange the elements through shared memory.
#pragma once

#include "core/indexer.hpp"
#include "cuda/access.cuh"
#include "vector/cuda/plan.hpp"

namespace warpfuse::cuda {

struct TurnedCursor : Cursor {
  bool turned;
};

template <class T>
class TurnedTiles {
 public:
  static constexpr int kWidth = itemsize(kDTypeOf<T>) == 4 ? 64 : 32;
  static constexpr int kHeight = kBlock * strided_batch(kDTypeOf<T>).size() / kWidth;

  explicit TurnedTiles(const TurnedMap& plan)
      : sides_{plan.loop[0], plan.loop[1]},
        by_width_(ceil_div(sides_[0].size, kWidth)),
        by_height_(ceil_div(sides_[1].size, kHeight)),
        planes_({plan.loop.begin() + 2, plan.loop.end()}),
        count_(ceil_div(sides_[0].size, kWidth) * ceil_div(sides_[1].size, kHeight) *
               iteration_count({plan.loop.begin() + 2, plan.loop.end()})),
        turned_slots_(plan.turned_slots) {}

  [[nodiscard]] std::int64_t count() const { return count_; }

  struct Tile {
    Offsets corner;
    int sizes[2];
  };

  [[nodiscard]] __device__ __forceinline__ Tile mine() const {
    const auto [rest, column] = by_width_.divide(blockIdx.x);
    const auto [plane, row] = by_height_.divide(rest);
    return {advanced(advanced(planes_(plane), sides_[0].strides, column * kWidth),
                     sides_[1].strides, row * kHeight),
            {static_cast<int>(std::min<std::int64_t>(sides_[0].size - column * kWidth, +kWidth)),
             static_cast<int>(std::min<std::int64_t>(sides_[1].size - row * kHeight, +kHeight))}};
  }

  [[nodiscard]] __device__ __forceinline__ TurnedCursor cursor(const Tile& tile,
                                                               const Operand& operand,
                                                               int slot) const {
    const bool turned = (turned_slots_ >> slot & 1U) != 0;
    const int thread = static_cast<int>(threadIdx.x);
    const int along = turned ? thread % kHeight : thread % kWidth;
    const int line = turned ? thread / kHeight : thread / kWidth;
    const std::int64_t stride = sides_[turned ? 0 : 1].strides[slot];
    const bool inside = along < (turned ? tile.sizes[1] : tile.sizes[0]);
    const int lines = turned ? tile.sizes[0] : tile.sizes[1];
    return {{operand,
             tile.corner[slot] + along * sides_[turned ? 1 : 0].strides[slot] + line * stride,
             stride,
             {kBlock / (turned ? kHeight : kWidth), inside ? lines - line : 0}},
            turned};
  }

 private:
  Dim sides_[2];
  Divisor by_width_;
  Divisor by_height_;
  Indexer<> planes_;
  std::int64_t count_;
  unsigned turned_slots_;
};

/// Every thread of a block makes each read.
struct Turned : Strided {
  template <class T, int N>
  static __device__ __forceinline__ void read(const TurnedCursor& at, T (&values)[N], T fill) {
    constexpr int kWidth = TurnedTiles<T>::kWidth;
    constexpr int kHeight = TurnedTiles<T>::kHeight;
    __shared__ T tile[kWidth][kHeight + 1];
    Strided::read(at, values, fill);
    if (!at.turned) return;
    const unsigned thread = threadIdx.x;
    __syncthreads();  // another operand may have been here
#pragma unroll
    for (int i = 0; i < N; ++i)
      tile[thread / kHeight + i * (kBlock / kHeight)][thread % kHeight] = values[i];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < N; ++i)
      values[i] = tile[thread % kWidth][thread / kWidth + i * (kBlock / kWidth)];
  }
};

}  // namespace warpfuse::cuda
