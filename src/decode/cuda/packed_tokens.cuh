// Prepares 16-bit new tokens that move in packs, with the roundings of decode/tokens.hpp. A thread
// takes eight channels of one head, so a usual step needs one round trip to memory.
#pragma once

#include "cuda/async_copy.cuh"
#include "cuda/pairs.cuh"
#include "decode/cuda/new_heads.cuh"
#include "decode/cuda/tiles.cuh"

namespace warpfuse::cuda::decoding {

/// Starts to copy queries that need no arithmetic.
template <class Cores>
__device__ __forceinline__ void copy_queries(const Work& work, const NewHeads& heads, int threads) {
  using Queries = typename Cores::Queries;
  const Array<4>& values = work.problem.q.values;
  const int pack = threadIdx.x % Queries::kPacks;
#pragma unroll 1
  for (int index = threadIdx.x / Queries::kPacks; index < heads.queries;
       index += threads / Queries::kPacks) {
    const auto [token, head] = query_of(work.plan, heads.assignment, index);
    copy_async(
        shared_address(shared_at(Queries::pack_offset(index, pack))),
        values.as<Half>() + values.offset(heads.assignment.row, token, head) + pack * kPackChannels,
        pack * kPackChannels < work.problem.sizes.dim);
  }
}

/// Aiming, loading and storing come apart, so that each can fill a wait.
template <class Cores>
class TokenPack {
  using Stored = typename Cores::Stored;
  using Words = Pack<unsigned, kPackChannels / 2>;
  using Quad = Pack<unsigned, 4>;

 public:
  static constexpr int kThreadsPerHead = Cores::kDim / kPackChannels;

  /// Reads nothing from memory but the rotation's `row_offsets`.
  __device__ __forceinline__ void aim(const Work& work, const NewHeads& heads, int index) {
    const Attention& problem = work.problem;
    const Rotation& rotation = problem.rotation;
    index_ = index;
    head_ = heads.at(work, index);
    exists_ = index < heads.count && channel() < problem.sizes.dim;
    rotates_ = exists_ && head_.rotates() && channel() < rotation.channels;
    if (!exists_) return;

    const Token& token = head_.token;
    const Projection& source = head_.source(problem);
    to_partner_ = !rotates_ || rotation.partner == 1 ? 0
                  : channel() < rotation.partner     ? rotation.partner
                                                     : -rotation.partner;
    value_source_ = source.values.as<Half>() +
                    source.values.offset(token.row, token.token, token.head) + channel();
    biased_ = source.bias.given();
    if (biased_) bias_source_ = source.bias.as<Half>() + source.bias.offset(token.head) + channel();
    if (!rotates_) return;
    const std::int64_t row = angles_row(rotation, token);
    const int column = rotation.by_row           ? channel()
                       : shares_angles(rotation) ? channel() / 2
                                                 : channel() + std::min(to_partner_, 0);
    const int bytes = rotation.cos.dtype == DType::f32 ? 4 : 2;
    cos_source_ = rotation.cos.as<char>() + (rotation.cos.offset(row) + column) * bytes;
    sin_source_ = rotation.sin.as<char>() + (rotation.sin.offset(row) + column) * bytes;
  }

  /// What it loads would otherwise come from memory behind all the prefetched tiles.
  __device__ __forceinline__ void prefetch() const {
    if (!exists_) return;
    prefetch_to_l2(value_source_);
    if (biased_) prefetch_to_l2(bias_source_);
    if (!rotates_) return;
    prefetch_to_l2(cos_source_);
    prefetch_to_l2(sin_source_);
  }

  __device__ __forceinline__ void load(const Attention& problem) {
    if (!exists_) return;
    load_with_partners(value_source_, values_);
    if (biased_) load_with_partners(bias_source_, biases_);
    if (rotates_) {
      load_angles(problem.rotation, cos_source_, cos_);
      load_angles(problem.rotation, sin_source_, sin_);
    }
    if (!head_.is_query)
      place_ = place_to_append(problem.placement, head_.token.row, head_.token.slot);
  }

  /// By whole warps.
  __device__ __forceinline__ void store(const Work& work, bool stores) {
    Words own{};
    float channels[kPackChannels];
    Cores::visit_queries(work.problem.dtype, [&]<class Value>(Tag<Value>) {
      if (exists_) own = prepared<Value>(work.problem.rotation);
      widen<Value>(own, channels);
    });
    if constexpr (Cores::kWidens) {
      put_narrowed_query(work.plan, channels);
    } else if (exists_ && head_.is_query) {
      *shared_at<Words>(Cores::Queries::pack_offset(index_, channel() / kPackChannels)) = own;
    }
    if (exists_ && !head_.is_query) append(work, stores, own, channels);
  }

 private:
  static __device__ __forceinline__ int channel() {
    return threadIdx.x % kThreadsPerHead * kPackChannels;
  }

  /// Whether neighbouring channels have the same entry in the tables.
  static __device__ __forceinline__ bool shares_angles(const Rotation& rotation) {
    return rotation.partner == 1 && !rotation.by_row;
  }

  __device__ __forceinline__ void load_with_partners(const Half* source, Words (&packs)[2]) const {
    packs[0] = *reinterpret_cast<const Words*>(source);
    packs[1] = *reinterpret_cast<const Words*>(source + to_partner_);
  }

  static __device__ __forceinline__ void load_angles(const Rotation& rotation, const char* source,
                                                     Quad (&quads)[2]) {
    const int second = shares_angles(rotation) ? 0 : 1;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (rotation.cos.dtype == DType::f32) {
        quads[i] = reinterpret_cast<const Quad*>(source)[i * second];
      } else {
        const uint2 narrow = reinterpret_cast<const uint2*>(source)[i * second];
        quads[i].elements[0] = narrow.x;
        quads[i].elements[1] = narrow.y;
      }
    }
  }

  template <class Value>
  static __device__ __forceinline__ void widen(const Words& words,
                                               float (&channels)[kPackChannels]) {
#pragma unroll
    for (int i = 0; i < kPackChannels / 2; ++i) {
      const float2 pair = to_floats<Value>(words.elements[i]);
      channels[2 * i] = pair.x;
      channels[2 * i + 1] = pair.y;
    }
  }

  /// One for each channel.
  template <class Value>
  static __device__ __forceinline__ void widen_angles(const Rotation& rotation,
                                                      const Quad (&quads)[2],
                                                      float (&angles)[kPackChannels]) {
    if (rotation.cos.dtype == DType::f32) {
      for (int i = 0; i < kPackChannels; ++i)
        angles[i] = __uint_as_float(quads[i / 4].elements[i % 4]);
    } else {
      widen<Value>(
          {quads[0].elements[0], quads[0].elements[1], quads[1].elements[0], quads[1].elements[1]},
          angles);
    }
    if (shares_angles(rotation)) {
      for (int i = kPackChannels - 1; i > 0; --i) angles[i] = angles[i / 2];
    }
  }

  template <class Value>
  __device__ __forceinline__ Words prepared(const Rotation& rotation) {
    if (biased_) {
      for (int i = 0; i < kPackChannels; ++i) {
        unsigned& word = values_[i / 4].elements[i % 4];
        word = add_pairs<Value>(word, biases_[i / 4].elements[i % 4]);
      }
    }
    if (!rotates_) return values_[0];
    // Each channel's partner, negated for the lower of the two.
    const bool neighbours = rotation.partner == 1;
    const unsigned signs = neighbours ? 0x8000U : channel() < rotation.partner ? 0x80008000U : 0;
    for (unsigned& word : values_[1].elements)
      word = __byte_perm(word, 0, neighbours ? 0x1032 : 0x3210) ^ signs;
    float own[kPackChannels], partner[kPackChannels], cos[kPackChannels], sin[kPackChannels];
    widen<Value>(values_[0], own);
    widen<Value>(values_[1], partner);
    widen_angles<Value>(rotation, cos_, cos);
    widen_angles<Value>(rotation, sin_, sin);
    const auto rotated = [&](int i) { return fmaf(own[i], cos[i], partner[i] * sin[i]); };
    Words result;
    for (int i = 0; i < kPackChannels / 2; ++i)
      result.elements[i] = round_pair<Value>(rotated(2 * i), rotated(2 * i + 1));
    return result;
  }

  __device__ __forceinline__ void put_narrowed_query(const Plan& plan,
                                                     const float (&channels)[kPackChannels]) const {
    float largest = 0;
    for (const float value : channels) largest = fmaxf(largest, fabsf(value));
#pragma unroll
    for (int mask = 1; mask < kThreadsPerHead; mask *= 2)
      largest = fmaxf(largest, shuffle_xor(largest, mask));
    if (!exists_ || !head_.is_query) return;
    const auto [scale, inverse] = Cores::scale_and_inverse(largest);
#pragma unroll
    for (int i = 0; i < kPackChannels; i += 2) {
      Half& first = Cores::Queries::at(shared_at(0), index_, Cores::column_of(channel() + i));
      reinterpret_cast<unsigned&>(first) =
          round_pair<Half>(channels[i] * scale, channels[i + 1] * scale);
    }
    if (channel() == 0) notes_of(plan, index_).factor = inverse;
  }

  __device__ __forceinline__ void append(const Work& work, bool stores, const Words& own,
                                         const float (&channels)[kPackChannels]) const {
    using Encoded = Pack<Stored, kPackChannels>;
    const Token& token = head_.token;
    const Cache& cache = head_.is_key ? work.problem.k_cache : work.problem.v_cache;
    Encoded pack;
    if constexpr (Cores::kWidens) {
      const float scale = scale_of(cache, token.head);
      for (int i = 0; i < kPackChannels; ++i)
        pack.elements[i] = encoded<Stored>(channels[i], scale);
    } else {
      pack = __builtin_bit_cast(Encoded, own);
    }
    using Bits = Pack<unsigned, sizeof(Encoded) / 4>;
    const Bits bits = place_.exists() ? __builtin_bit_cast(Bits, pack) : Bits{};
    *reinterpret_cast<Bits*>(
        appended_head<Stored, Cores::kDim>(work.plan, token.token, head_.is_key) + channel()) =
        bits;
    if (!place_.exists() || !stores) return;
    *reinterpret_cast<Bits*>(cache.values.as<Stored>() +
                             cache.values.offset(place_.row, token.head, place_.slot) +
                             channel_offset<Stored>(cache, channel())) = bits;
  }

  int index_;
  NewHead head_;
  Place place_;
  bool exists_;
  bool rotates_;
  bool biased_;
  int to_partner_;
  const Half* value_source_;
  const Half* bias_source_;
  const char* cos_source_;
  const char* sin_source_;
  Words values_[2];  ///< these channels, and their partners
  Words biases_[2];
  Quad cos_[2];
  Quad sin_[2];
};

}  // namespace warpfuse::cuda::decoding
