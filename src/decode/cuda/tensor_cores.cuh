// The two products of attention, for 16-bit queries.
//
// Keys and channels run along the long side of the tensor cores' 16×8 result, and queries along the
// short one, so that a group of up to eight wastes nothing: scores = K·Qᵀ, and result = Vᵀ·weights.
// In both, lane 4r + c holds queries 2c and 2c + 1 of each tile of eight.
#pragma once

#include "cuda/async_copy.cuh"
#include "cuda/mma.cuh"
#include "cuda/pairs.cuh"
#include "decode/cuda/channel_pairs.cuh"
#include "decode/cuda/tiles.cuh"

namespace warpfuse::cuda::decoding {

template <class Cached, int Dim, int QueryTiles>
struct TensorCores {
  using Stored = Cached;
  static constexpr int kDim = Dim;
  static constexpr int kQueryTiles = QueryTiles;
  static constexpr bool kOnTensorCores = true;

  /// An 8-bit cache widens to f16 in registers, whatever the queries' dtype.
  static constexpr bool kWidens = sizeof(Stored) == 1;
  using Element = std::conditional_t<kWidens, Half, Stored>;
  using Keys = Tile<Stored, Dim>;
  using Queries = Tile<Element, Dim>;

  template <class F>
  static __device__ __forceinline__ auto visit_queries(DType dtype, const F& f) {
    if constexpr (kWidens) {
      return dtype == DType::f16 ? f(Tag<Half>{}) : f(Tag<BFloat16>{});
    } else {
      return f(Tag<Stored>{});
    }
  }

  /// For an 8-bit cache: the power of two that moves a query, which may be bf16, into f16's range.
  static __device__ __forceinline__ float2 scale_and_inverse(float largest) {
    const int shift = std::min(15 + 127 - (__float_as_int(largest) >> 23), 64);
    return {__int_as_float((127 + shift) << 23), __int_as_float((127 - shift) << 23)};
  }

  /// A lane gets four adjacent bytes of an 8-bit key, where a product expects two pairs, eight
  /// apart.
  static __device__ __forceinline__ int column_of(int channel) {
    return kWidens ? (channel & ~14) | (channel & 2) << 2 | (channel & 12) >> 1 : channel;
  }

  /// By a whole warp. Returns what the query's scores must be multiplied by.
  template <int Count>
  static __device__ __forceinline__ float put_query(char* queries, int index,
                                                    const Pair (&pairs)[Count]) {
    float2 scale{1, 1};
    if constexpr (kWidens) {
      float largest = 0;
      for (const Pair& pair : pairs)
        largest = fmaxf(largest, fmaxf(fabsf(pair.value[0]), fabsf(pair.value[1])));
      scale =
          scale_and_inverse(__int_as_float(__reduce_max_sync(kAllLanes, __float_as_int(largest))));
    }
    for (const Pair& pair : pairs) {
      for (int side = 0; side < 2; ++side) {
        Queries::at(queries, index, column_of(pair.channel[side])) =
            convert<Element>(pair.value[side] * scale.x);
      }
    }
    return scale.y;
  }

  /// scores[t][2h + j] is of key r + 8h and query 8t + 2c + j.
  static __device__ __forceinline__ void score(const char* queries, const char* keys,
                                               bool interleaved, float (&scores)[QueryTiles][4]) {
    const int lane = lane_index();
    const int key_offset = Keys::pack_offset(lane % 16, lane / 16, interleaved);
    const auto load_keys = [&](unsigned(&matrices)[4], int pack) {
      load_matrices(matrices, shared_address(keys) + Keys::advanced(key_offset, pack, interleaved));
    };
    float odd_steps[QueryTiles][4]{};  // a second chain, if there is only one to hide the latency
#pragma unroll
    for (int channel = 0; channel < Dim; channel += 32) {
      unsigned a[2][4];
      load_keys(a[0], channel / Keys::kWidth);
      if constexpr (kWidens) {
        const unsigned bytes[4] = {a[0][0], a[0][1], a[0][2], a[0][3]};
#pragma unroll
        for (int m = 0; m < 4; ++m) {
          a[m / 2][m % 2] = widen_pair<Stored, 0>(bytes[m]);
          a[m / 2][m % 2 + 2] = widen_pair<Stored, 1>(bytes[m]);
        }
      } else {
        load_keys(a[1], channel / Keys::kWidth + 2);
      }
#pragma unroll
      for (int t = 0; t < QueryTiles; ++t) {
        unsigned b[4];
        load_matrices(b,
                      shared_address(queries) +
                          Queries::advanced(Queries::pack_offset(lane % 8, lane / 8), channel / 8) +
                          t * Queries::kBytes / 2);
        multiply_add<Element>(scores[t], a[0], b[0], b[1]);
        multiply_add<Element>(QueryTiles == 1 ? odd_steps[t] : scores[t], a[1], b[2], b[3]);
      }
    }
    if constexpr (QueryTiles == 1) {
      for (int i = 0; i < 4; ++i) scores[0][i] += odd_steps[0][i];
    }
  }

  /// sums[t][n][2h + j] is of channel_of(n, h) and query 8t + 2c + j.
  static __device__ __forceinline__ void accumulate(const char* values,
                                                    const float (&weights)[QueryTiles][4],
                                                    float (&sums)[QueryTiles][Dim / 16][4]) {
    unsigned b[QueryTiles][2];
#pragma unroll
    for (int t = 0; t < QueryTiles; ++t) {
      b[t][0] = transposed(round_pair<Element>(weights[t][0], weights[t][1]));
      b[t][1] = transposed(round_pair<Element>(weights[t][2], weights[t][3]));
    }
    const auto add = [&](int n, const unsigned(&a)[4]) {
#pragma unroll
      for (int t = 0; t < QueryTiles; ++t) multiply_add<Element>(sums[t][n], a, b[t][0], b[t][1]);
    };
    const int lane = lane_index();
    const int offset = Keys::pack_offset(lane % 8 + lane / 16 * 8, lane / 8 % 2);
#pragma unroll
    for (int pack = 0; pack < Keys::kPacks; pack += 2) {
      unsigned a[4];
      load_transposed(a, shared_address(values) + Keys::advanced(offset, pack));
      if constexpr (kWidens) {
        // Transposing moved pairs of bytes: each register holds two channels of two keys.
#pragma unroll
        for (int p = 0; p < 2; ++p) {
          const unsigned upper = __byte_perm(a[p], 0, 0x3120);
          const unsigned lower = __byte_perm(a[p + 2], 0, 0x3120);
          add(pack + p, {widen_pair<Stored, 0>(upper), widen_pair<Stored, 1>(upper),
                         widen_pair<Stored, 0>(lower), widen_pair<Stored, 1>(lower)});
        }
      } else {
        add(pack / 2, a);
      }
    }
  }

  static __device__ __forceinline__ int channel_of(int n, int h) {
    const int r = lane_index() / 4;
    return 16 * n + (kWidens ? 2 * r + h : r + 8 * h);
  }
};

}  // namespace warpfuse::cuda::decoding
