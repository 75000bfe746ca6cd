// Brings tiles of a 16-bit factor to shared memory, and from there to the tensor cores.
//
// A line that starts off its alignment is copied with the aligned 16 bytes round it, and then moved
// into place by the warp that copied it. Nothing past a line's end is read.
#pragma once

#include <cstdint>

#include "cuda/async_copy.cuh"
#include "cuda/mma.cuh"
#include "matmul/cuda/staging.hpp"

namespace warpfuse::matmul_family {

/// Strides are in bytes.
struct TiledFactor {
  TiledFactor(const Product& product, Product::Slot slot, const Lines& lines)
      : data(product.operand_in(slot).as<const char>()),
        line_stride(2 * lines.stride),
        across_stride(2 * (slot == kA ? product.rows : product.columns).strides[slot]),
        depth_stride(2 * product.depth.strides[slot]),
        across(lines.across),
        aligned(lines.aligned()) {}

  const char* data;
  std::int64_t line_stride;
  std::int64_t across_stride;
  std::int64_t depth_stride;
  bool across;
  bool aligned;
};

/// The 16 bytes that start `bytes` into `low`, and go on into `high`.
__device__ __forceinline__ uint4 shifted(uint4 low, uint4 high, unsigned bytes) {
  unsigned words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
  for (int i = 0; i < 6; ++i) words[i] = (bytes & 8U) != 0 ? words[i + 2] : words[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = (bytes & 4U) != 0 ? words[i + 1] : words[i];
  const auto join = [&](int i) { return __funnelshift_r(words[i], words[i + 1], 8 * bytes); };
  return {join(0), join(1), join(2), join(3)};
}

/// `Count` lines of `Length` elements, shared among a block's threads.
template <int Count, int Length, int Threads>
struct LineCopies {
  static constexpr int kPacks = 2 * Length / cuda::kPackBytes;
  static constexpr int kLinesAtOnce = Threads / kPacks;
  static constexpr int kPitch = line_bytes(Length);
  static_assert(kLinesAtOnce % 8 == 0, "a thread's lines must all be aligned alike");
  static_assert(Count % kLinesAtOnce == 0 && kPacks <= cuda::kWarp);

  static __device__ __forceinline__ int own_offset() {
    return threadIdx.x / kPacks * kPitch + threadIdx.x % kPacks * cuda::kPackBytes;
  }

  /// Zeros fill what lies past `count` and `length`. Returns how far off their alignment this
  /// thread's lines start.
  static __device__ __forceinline__ unsigned start(const TiledFactor& factor, const char* first,
                                                   int count, int length, unsigned tile) {
    const int line = threadIdx.x / kPacks;
    const int offset = threadIdx.x % kPacks * cuda::kPackBytes;
    const char* from = first + line * factor.line_stride;
    const int shift = reinterpret_cast<std::uintptr_t>(from) % cuda::kPackBytes;
    from += offset - shift;
    const int left = shift + 2 * min(length, Length) - offset;
    const auto copy = [&](int skip) {
      const int bytes = max(0, min(left - skip, cuda::kPackBytes));
#pragma unroll
      for (int i = 0; i < Count; i += kLinesAtOnce) {
        cuda::copy_bytes_async(tile + own_offset() + i * kPitch + skip,
                               from + i * factor.line_stride + skip, line + i < count ? bytes : 0);
      }
    };
    copy(0);
    if (!factor.aligned && threadIdx.x % kPacks == kPacks - 1) copy(cuda::kPackBytes);
    return shift;
  }

  static __device__ __forceinline__ void align(unsigned char* tile, unsigned shift) {
    uint4 packs[Count / kLinesAtOnce];
    const auto own = [&](int i) {
      return reinterpret_cast<uint4*>(tile + own_offset() + i * kLinesAtOnce * kPitch);
    };
    __syncwarp();
#pragma unroll
    for (int i = 0; i < Count / kLinesAtOnce; ++i) packs[i] = shifted(own(i)[0], own(i)[1], shift);
    __syncwarp();
#pragma unroll
    for (int i = 0; i < Count / kLinesAtOnce; ++i) *own(i) = packs[i];
  }
};

/// `Side` rows of a, or columns of b, by `Depth`.
template <int Side, int Depth, int Threads>
struct FactorTile {
  using Along = LineCopies<Side, Depth, Threads>;
  using Across = LineCopies<Depth, Side, Threads>;

  static __device__ __forceinline__ unsigned start(const TiledFactor& factor, const char* first,
                                                   int side, int depth, unsigned tile) {
    return factor.across ? Across::start(factor, first, depth, side, tile)
                         : Along::start(factor, first, side, depth, tile);
  }

  /// Once this thread's copies have arrived.
  static __device__ __forceinline__ void align(const TiledFactor& factor, unsigned char* tile,
                                               unsigned shift) {
    if (factor.aligned) return;
    factor.across ? Across::align(tile, shift) : Along::align(tile, shift);
  }

  /// The 16×16 square at (side, depth): as a's operand of `multiply_add`, or as two of b's.
  template <bool kAcross, Product::Slot kSlot>
  static __device__ __forceinline__ void load(unsigned (&matrices)[4], unsigned tile, int side,
                                              int depth) {
    const int line = threadIdx.x % 8;
    const int odd = threadIdx.x & 8U;
    const int late = (threadIdx.x & 16U) / 2;
    side += kSlot == kA ? odd : late;
    depth += kSlot == kA ? late : odd;
    if constexpr (kAcross) {
      cuda::load_transposed(matrices, tile + (depth + line) * Across::kPitch + 2 * side);
    } else {
      cuda::load_matrices(matrices, tile + (side + line) * Along::kPitch + 2 * depth);
    }
  }
};

}  // namespace warpfuse::matmul_family
