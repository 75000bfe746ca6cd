// The two products of attention for f32 queries, which tensor cores would round. Each lane holds
// the same keys and queries as in tensor_cores.cuh.
#pragma once

#include "cuda/pairs.cuh"
#include "decode/cuda/channel_pairs.cuh"
#include "decode/cuda/tiles.cuh"

namespace warpfuse::cuda::decoding {

template <class Cached, int Dim, int QueryTiles>
struct FloatCores {
  static_assert(QueryTiles == 1);
  using Stored = Cached;
  static constexpr int kDim = Dim;
  static constexpr int kQueryTiles = 1;
  static constexpr bool kOnTensorCores = false;
  static constexpr bool kWidens = false;

  template <class F>
  static __device__ __forceinline__ auto visit_queries(DType /*dtype*/, const F& f) {
    return f(Tag<float>{});
  }

  template <int Count>
  static __device__ __forceinline__ float put_query(char* queries, int index,
                                                    const Pair (&pairs)[Count]) {
    for (const Pair& pair : pairs) {
      for (int side = 0; side < 2; ++side)
        Tile<float, Dim>::at(queries, index, pair.channel[side]) = pair.value[side];
    }
    return 1;
  }

  static __device__ __forceinline__ void score(char* queries, char* keys, bool interleaved,
                                               float (&scores)[1][4]) {
    const int r = lane_index() / 4;
    const int c = lane_index() % 4;
#pragma unroll 8
    for (int channel = 0; channel < Dim; channel += 4) {
      const Quad k[2] = {quad<Stored>(keys, r, channel, interleaved),
                         quad<Stored>(keys, r + 8, channel, interleaved)};
      const Quad q[2] = {quad<float>(queries, 2 * c, channel),
                         quad<float>(queries, 2 * c + 1, channel)};
#pragma unroll
      for (int i = 0; i < 16; ++i)
        scores[0][i % 4] += k[i % 4 / 2].elements[i / 4] * q[i % 2].elements[i / 4];
    }
  }

  static __device__ __forceinline__ void accumulate(char* values, const float (&weights)[1][4],
                                                    float (&sums)[1][Dim / 16][4]) {
#pragma unroll 2
    for (int r = 0; r < 8; ++r) {
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        const int holder = 4 * r + lane_index() % 4;
        const float weight[2] = {shuffle(weights[0][2 * h], holder),
                                 shuffle(weights[0][2 * h + 1], holder)};
#pragma unroll
        for (int n = 0; n < Dim / 16; n += 2) {
          const Quad v = quad<Stored>(values, r + 8 * h, channel_of(n, 0));
#pragma unroll
          for (int i = 0; i < 8; ++i)
            sums[0][n + i / 4][i % 4] += v.elements[i / 2] * weight[i % 2];
        }
      }
    }
  }

  static __device__ __forceinline__ int channel_of(int n, int h) {
    return n / 2 * 32 + lane_index() / 4 * 4 + n % 2 * 2 + h;
  }

 private:
  using Quad = Pack<float, 4>;

  template <class Element>
  static __device__ __forceinline__ Quad quad(char* tile, int row, int channel,
                                              bool interleaved = false) {
    const Element* first = &Tile<Element, Dim>::at(tile, row, channel, interleaved);
    if constexpr (std::is_same_v<Element, float>) {
      return *reinterpret_cast<const Quad*>(first);
    } else {
      const unsigned bytes = *reinterpret_cast<const unsigned*>(first);
      const auto halves = __builtin_bit_cast(
          Pack<Half, 4>, uint2{widen_pair<Element, 0>(bytes), widen_pair<Element, 1>(bytes)});
      Quad wide;
      for (int i = 0; i < 4; ++i) wide.elements[i] = to_float(halves.elements[i]);
      return wide;
    }
  }
};

}  // namespace warpfuse::cuda::decoding
