// A score's *term* is what the bias adds to it, or -inf where the mask hides its key.
#pragma once

#include "decode/cuda/segments.cuh"

namespace warpfuse::cuda::decoding {

/// Term i is of `notes_at(i)`'s query and `slot_at(i)`. Callers clamp their slots rather than skip
/// them, so that all loads are in flight together.
template <int Count, class NotesAt, class SlotAt>
__device__ __forceinline__ void load_terms(const Work& work, const NotesAt& notes_at,
                                           const SlotAt& slot_at, float (&terms)[Count]) {
  const Array<4>& bias = work.problem.scoring.bias;
  const Array<4>& mask = work.problem.scoring.mask;
  for (float& term : terms) term = 0;
  if (bias.given()) {
    visit_real(bias.dtype, [&]<class Bias>(Tag<Bias>) {
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        terms[i] =
            convert<float>(bias.as<Bias>()[notes_at(i).bias_offset + slot_at(i) * bias.strides[3]]);
      }
    });
    for (float& term : terms) term = bias.apply_signs(term);
  }
  if (mask.given()) {
    visit_unsigned(work.plan.mask_bytes, [&]<class Bits>(Tag<Bits>) {
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        const Bits bits = mask.as<Bits>()[notes_at(i).mask_offset + slot_at(i) * mask.strides[3]];
        if ((bits & static_cast<Bits>(work.plan.mask_bits)) == 0) terms[i] = kMinusInfinity<float>;
      }
    });
  }
}

/// Terms that all of a unit's queries share, as those of padding are. A warp loads them for several
/// tiles at once, since a load waits behind all the copies before it.
class KeyTerms {
 public:
  __device__ __forceinline__ KeyTerms(const Work& work, const Segment& segment, int warp)
      : work_(work),
        segment_(segment),
        buffer_(shared_at<float>(work.plan.shared.key_terms) + warp * kBufferedKeyTerms) {}

  /// For each of the warp's tiles in turn: the terms of keys lane / 4 and lane / 4 + 8.
  __device__ __forceinline__ float2 next(int position) {
    if (used_ == 0) refill(position);
    const float* own = buffer_ + used_ + lane_index() / 4;
    used_ = (used_ + kTileKeys) % kBufferedKeyTerms;
    return {own[0], own[8]};
  }

 private:
  __device__ __forceinline__ void refill(int position) {
    constexpr int kCount = kBufferedKeyTerms / kWarp;
    const auto slot_at = [&](int i) -> unsigned {
      const int index = i * kWarp + lane_index();
      return std::min(position + index / kTileKeys * segment_.step + index % kTileKeys,
                      segment_.end - 1);
    };
    float terms[kCount];
    load_terms(
        work_, [&](int) -> const QueryNotes& { return notes_of(work_.plan, 0); }, slot_at, terms);
#pragma unroll
    for (int i = 0; i < kCount; ++i) buffer_[i * kWarp + lane_index()] = terms[i];
    __syncwarp();
  }

  const Work& work_;
  const Segment& segment_;
  float* buffer_;
  unsigned used_ = 0;
};

}  // namespace warpfuse::cuda::decoding
