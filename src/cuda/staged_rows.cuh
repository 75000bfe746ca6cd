// A block's share of DenseRows. Threads move it in coalesced batches, without regard to rows, and
// pass it through shared memory, where each row is one thread's.
#pragma once

#include "cuda/access.cuh"
#include "cuda/dense_rows.hpp"
#include "cuda/launch.cuh"

namespace warpfuse::cuda {

template <class T, int Width>
class StagedRows {
 public:
  static constexpr int kSize = staged_batch(Width, kDTypeOf<T>).size();

  class Row {
   public:
    __device__ __forceinline__ Row(int first, int length) : first_(first), length_(length) {}

    /// Calls `f` with a reference to each element, in order.
    template <class F>
    __device__ __forceinline__ void each(const F& f) const {
      if (is_padded(length_)) {
#pragma unroll 4
        for (int i = first_; i < first_ + length_; ++i) f(padded(i));
      } else {
#pragma unroll 4
        for (int i = first_; i < first_ + length_; ++i) f(memory()[i]);
      }
    }

   private:
    int first_;
    int length_;
  };

  explicit __device__ __forceinline__ StagedRows(const DenseRows& rows)
      : first_(std::int64_t{blockIdx.x} * rows.per_block),
        count_(static_cast<int>(std::min<std::int64_t>(rows.per_block, rows.elements - first_))),
        length_(rows.length) {}

  /// The thread's batch of an operand.
  [[nodiscard]] __device__ __forceinline__ Cursor batch_of(const Operand& operand) const {
    return {operand, first_ + place(), 1, {kStep, count_ - place()}};
  }

  /// Hands `change` each Row of the block's batches. Every thread of the block calls this, once.
  template <class Change>
  __device__ __forceinline__ void by_rows(T (&batch)[kSize], const Change& change) const {
    pair_up(batch, [](const T& own, T& staged) { staged = own; });
    __syncthreads();
#pragma unroll 1
    for (int first = static_cast<int>(threadIdx.x) * length_; first < count_;
         first += kBlock * length_) {
      change(Row(first, length_));
    }
    __syncthreads();
    pair_up(batch, [](T& own, const T& staged) { own = staged; });
  }

 private:
  static constexpr int kStep = kBlock * Width;
  /// The elements in one round of the banks.
  static constexpr unsigned kRound = 128 / sizeof(T);

  /// A spare element in each round spreads batches, and rows of even length, over the banks. But it
  /// would start all rows of these lengths in the same one.
  static __device__ __forceinline__ bool is_padded(int length) {
    return length % (kRound - 1) != 0;
  }

  static __device__ __forceinline__ T* memory() {
    __shared__ T elements[kBlock * kSize + kBlock * kSize / kRound];
    return elements;
  }
  static __device__ __forceinline__ T& padded(unsigned i) { return memory()[i + i / kRound]; }
  static __device__ __forceinline__ int place() { return static_cast<int>(threadIdx.x) * Width; }

  /// Calls `f` with each element of the batch, and its place in shared memory.
  template <class F>
  __device__ __forceinline__ void pair_up(T (&batch)[kSize], const F& f) const {
    const auto from = [&](T* first, int step) {
#pragma unroll
      for (int i = 0; i < kSize; ++i) f(batch[i], first[i / Width * step + i % Width]);
    };
    if (is_padded(length_)) return from(&padded(place()), kStep + kStep / kRound);
    from(memory() + place(), kStep);
  }

  std::int64_t first_;
  int count_;
  int length_;
};

}  // namespace warpfuse::cuda
