// Sends a block's results from shared memory to out, in 16-byte stores at any alignment.
#pragma once

#include <cstdint>

#include "core/element_access.hpp"
#include "cuda/tiling.hpp"

namespace warpfuse::matmul_family {

/// Runs of neighbouring elements. Each element lies at the same place in its 16 bytes of `staging`
/// as it will in out.
template <class Stored>
struct StagedRuns {
  static constexpr int kPack = cuda::kPackWidth<Stored>;

  const Stored* staging;  ///< aligned
  int lead;               ///< from there to the first run
  int pitch;
  Stored* out;
  std::int64_t stride;
  int count;
  int length;

  /// The whole block calls it. No run has more whole packs than `packs_of_run`.
  __device__ __forceinline__ void send(const SmallDivisor& packs_of_run) const {
    const auto aligned = [](int index) { return index & -kPack; };
#pragma unroll 2
    for (int i = threadIdx.x;; i += blockDim.x) {
      const auto [run, pack] = packs_of_run.divide(i);
      if (run >= count) break;
      const int start = lead + run * pitch;
      const int at = aligned(start + kPack - 1) + pack * kPack;
      if (at + kPack > start + length) continue;
      *reinterpret_cast<uint4*>(out + run * stride + (at - start)) =
          *reinterpret_cast<const uint4*>(staging + at);
    }
    // Neighbouring threads take the elements before and after a run's whole packs.
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < count * 2 * kPack; i += blockDim.x) {
      const int run = i / (2 * kPack);
      const int start = lead + run * pitch;
      const int body = aligned(start + kPack - 1);
      const bool before = i / kPack % 2 == 0;
      const int at = (before ? start : max(body, aligned(start + length))) + i % kPack;
      if (at < start + length && (!before || at < body)) {
        store(out + run * stride + (at - start), load(staging + at));
      }
    }
  }
};

}  // namespace warpfuse::matmul_family
