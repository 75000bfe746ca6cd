// Brings tiles of a 16-bit factor to shared memory, and from there to the tensor cores.
//
// A line that starts off its alignment is copied with the aligned 16 bytes round it, and then moved
// into place by the warp that copied it. Nothing past a line's end is read.
#pragma once

#include <cstdint>

#include "core/element_access.hpp"
#include "core/offset_range.hpp"
#include "cuda/async_copy.cuh"
#include "cuda/mma.cuh"
#include "matmul/cuda/staging.hpp"

namespace warpfuse::matmul_family {

/// Strides are in bytes.
struct TiledFactor {
  TiledFactor(const Product& product, Product::Slot slot, const Lines& lines)
      : data(product.operand_in(slot).as<const char>()),
        line_stride(2 * lines.stride),
        aligned(lines.aligned()) {
    OffsetRange range;
    range.extend(lines.length, 1);
    range.extend(lines.count, lines.stride);
    for (const Loop* loop : {&product.batch, &product.summed}) {
      for (const Dim& dim : *loop) range.extend(dim.size, dim.strides[slot]);
    }
    const char* end = data + 2 * (range.highest + 1);
    const auto past_alignment = reinterpret_cast<std::uintptr_t>(end) % cuda::kPackBytes;
    if (past_alignment != 0) broken_pack = end - past_alignment;
  }

  const char* data;
  std::int64_t line_stride;
  /// The aligned 16 bytes inside which the factor ends, if there are such. compute-sanitizer takes
  /// a copy of some of them for a read of all, past the allocation, and stops the program.
  const char* broken_pack = nullptr;
  bool aligned;
};

/// `cuda::copy_bytes_async` for a broken pack. It waits for its loads.
__device__ __forceinline__ void copy_elements(unsigned target, const char* source, int bytes) {
  Pack<std::uint16_t, 8> pack{};
#pragma unroll
  for (int i = 0; i < 7; ++i) {
    if (2 * i < bytes)
      pack.elements[i] = __ldcg(reinterpret_cast<const std::uint16_t*>(source) + i);
  }
  *static_cast<uint4*>(__cvta_shared_to_generic(target)) = __builtin_bit_cast(uint4, pack);
}

/// The 16 bytes that start `bytes` (modulo 16) into `low`, and go on into `high`.
__device__ __forceinline__ uint4 shifted(uint4 low, uint4 high, unsigned bytes) {
  unsigned words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
  for (int i = 0; i < 6; ++i) words[i] = (bytes & 8U) != 0 ? words[i + 2] : words[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = (bytes & 4U) != 0 ? words[i + 1] : words[i];
  const auto join = [&](int i) { return __funnelshift_r(words[i], words[i + 1], 8 * bytes); };
  return {join(0), join(1), join(2), join(3)};
}

/// `Side` rows of a, or columns of b, by `Depth`, shared among a block's threads. Each thread
/// copies the same 16 bytes of several lines, which are aligned alike.
template <int Side, int Depth, bool kAcross, int Threads>
class FactorTile {
 public:
  static constexpr int kBytes = factor_bytes(Side, Depth, kAcross);

  /// The bytes from a matrix's start to an element.
  static __device__ __forceinline__ std::int64_t offset(const TiledFactor& factor, unsigned side,
                                                        unsigned depth) {
    return (kAcross ? depth : side) * factor.line_stride + 2 * (kAcross ? side : depth);
  }

  /// From a tile's first element to this thread's.
  static __device__ __forceinline__ std::int64_t own_offset(const TiledFactor& factor) {
    return line() * factor.line_stride + pack() * cuda::kPackBytes;
  }

  /// `side` and `depth` are what is left of the matrix, and zeros fill the rest of the depth.
  /// Returns how far off their alignment this thread's lines start.
  static __device__ __forceinline__ unsigned start(const TiledFactor& factor, const char* own,
                                                   int side, int depth, unsigned tile) {
    const int lines_left = (kAcross ? depth : side) - line();
    const int shift = reinterpret_cast<std::uintptr_t>(own) % cuda::kPackBytes;
    const int length_left = kAcross ? side : depth;
    const int line_end = shift + 2 * min(length_left, kLength);
    own -= shift;
    tile += place_in_tile();
    const auto copy = [&](int pass, int skip, bool near_end) {
      const int lines = pass * kLinesAtOnce;
      const int bytes = max(0, min(line_end - pack() * cuda::kPackBytes - skip, cuda::kPackBytes));
      if (!kAcross && lines >= lines_left) return;  // only sums that are dropped depend on it
      const unsigned target = tile + lines * kPitch + skip;
      const char* source = own + lines * factor.line_stride + skip;
      const int wanted = !kAcross || lines < lines_left ? bytes : 0;
      if (near_end && source == factor.broken_pack) {
        copy_elements(target, source, wanted);
      } else {
        cuda::copy_bytes_async(target, source, wanted);
      }
    };
    // The ends of the lines are copied by one thread for each pass.
    const bool copies_end = !factor.aligned && pack() < kPasses;
    const int to_end = (kPacks - pack()) * cuda::kPackBytes;
    if (__builtin_expect(is_near_end(factor, own, length_left), 0)) {
#pragma unroll 1
      for (int pass = copies_end ? -1 : 0; pass < kPasses; ++pass) {
        copy(pass < 0 ? pack() : pass, pass < 0 ? to_end : 0, true);
      }
      return shift;
    }
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) copy(pass, 0, false);
    if (copies_end) copy(pack(), to_end, false);
    return shift;
  }

  /// Once the warp's copies have arrived.
  static __device__ __forceinline__ void align(unsigned char* tile, unsigned shift) {
    uint4 packs[kPasses];
    const auto own = [&](int pass) {
      return reinterpret_cast<uint4*>(tile + place_in_tile() + pass * kLinesAtOnce * kPitch);
    };
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kPasses; ++i) packs[i] = shifted(own(i)[0], own(i)[1], shift);
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kPasses; ++i) *own(i) = packs[i];
  }

  /// The 16×16 square at (side, depth): as a's operand of `multiply_add`, or as two of b's.
  template <Product::Slot kSlot>
  static __device__ __forceinline__ void load(unsigned (&matrices)[4], unsigned tile, int side,
                                              int depth) {
    const int within = threadIdx.x % 8;
    const int odd = threadIdx.x & 8U;
    const int late = (threadIdx.x & 16U) / 2;
    side += kSlot == kA ? odd : late;
    depth += kSlot == kA ? late : odd;
    if constexpr (kAcross) {
      cuda::load_transposed(matrices, tile + (depth + within) * kPitch + 2 * side);
    } else {
      cuda::load_matrices(matrices, tile + (side + within) * kPitch + 2 * depth);
    }
  }

 private:
  static constexpr int kLength = kAcross ? Side : Depth;
  static constexpr int kPitch = line_bytes(kLength);
  static constexpr int kPacks = 2 * kLength / cuda::kPackBytes;  // of a line
  static constexpr int kLinesAtOnce = Threads / kPacks;
  static constexpr int kPasses = (kAcross ? Depth : Side) / kLinesAtOnce;
  static_assert(kLinesAtOnce % 8 == 0, "or a thread's lines would not be aligned alike");
  static_assert(0 < kPasses && kPasses <= kPacks && kPacks <= cuda::kWarp);

  /// Whether this thread's copies might reach the broken pack.
  static __device__ __forceinline__ bool is_near_end(const TiledFactor& factor, const char* own,
                                                     int length_left) {
    return factor.broken_pack != nullptr && length_left < kLength + 8 &&
           abs(factor.broken_pack - own) <=
               (kPasses - 1) * kLinesAtOnce * abs(factor.line_stride) + kPitch;
  }

  static __device__ __forceinline__ int line() { return threadIdx.x / kPacks; }
  static __device__ __forceinline__ int pack() { return threadIdx.x % kPacks; }
  static __device__ __forceinline__ int place_in_tile() {
    return line() * kPitch + pack() * cuda::kPackBytes;
  }
};

}  // namespace warpfuse::matmul_family
