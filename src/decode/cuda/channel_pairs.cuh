// Prepares a new token's head of any layout in *pairs* of channels: the two that rotate together,
// or else two neighbours.
#pragma once

#include "decode/tokens.hpp"

namespace warpfuse::cuda::decoding {

using namespace decode;

/// A pair's second channel is past the head's end if the size is odd.
struct Pair {
  int channel[2];
  float value[2];
};

/// Pairs `first`, `first + step`, and so on. Channels past the head's end give 0. `Value` is the
/// problem's dtype; `rotates` is false for values.
///
/// The loads all come before their first use, so that a warp waits for memory once.
template <class Value, int Count>
__device__ __forceinline__ void prepare_pairs(const Attention& problem, const Projection& source,
                                              const Token& token, bool rotates, int first, int step,
                                              Pair (&pairs)[Count]) {
  const Rotation& rotation = problem.rotation;
  const int rotating = rotates ? rotation.channels / 2 : 0;
  const int dim = problem.sizes.dim;
  const bool dequantises = source.dequantise.given();
  const auto each_channel = [&](const auto& f) {
#pragma unroll
    for (int i = 0; i < 2 * Count; ++i)
      f(i / 2, i % 2, std::min(pairs[i / 2].channel[i % 2], dim - 1));
  };
  const auto element = []<class T, int Rank>(Tag<T>, const Array<Rank>& array, std::int64_t start,
                                             unsigned column) {
    return (array.template as<T>() + start)[column * array.strides[Rank - 1]];
  };
  const auto value_of = [](const Operand& array, auto stored) {
    return array.apply_signs(convert<float>(stored));
  };
  const auto rounded = [](float value) { return convert<float>(convert<Value>(value)); };

#pragma unroll
  for (int i = 0; i < Count; ++i) {
    const int pair = first + i * step;
    const int apart = pair < rotating ? rotation.partner : 1;
    const int lower = apart == 1 ? 2 * pair : pair + pair / apart * apart;
    pairs[i] = {{lower, lower + apart}, {}};
  }

  Value values[Count][2]{};
  Value biases[Count][2]{};
  const std::int64_t start = source.values.offset(token.row, token.token, token.head);
  if (dequantises) {
    const Array<2>& factors = source.dequantise;
    each_channel([&](int i, int side, int channel) {
      values[i][side] = convert<Value>(
          static_cast<float>(element(Tag<std::int32_t>{}, source.values, start, channel)) *
          value_of(factors, element(Tag<float>{}, factors, factors.offset(token.head), channel)));
    });
  } else {
    each_channel([&](int i, int side, int channel) {
      values[i][side] = element(Tag<Value>{}, source.values, start, channel);
    });
  }
  if (source.bias.given()) {
    each_channel([&](int i, int side, int channel) {
      biases[i][side] = element(Tag<Value>{}, source.bias, source.bias.offset(token.head), channel);
    });
  }
  float cos[Count][2]{};
  float sin[Count][2]{};
  if (rotating > 0) {
    const std::int64_t row = angles_row(rotation, token);
    visit_real(rotation.cos.dtype, [&](auto angle) {
      each_channel([&](int i, int side, int channel) {
        const int column = rotation.by_row ? channel : std::min(first + i * step, rotating - 1);
        cos[i][side] =
            value_of(rotation.cos, element(angle, rotation.cos, rotation.cos.offset(row), column));
        sin[i][side] =
            value_of(rotation.sin, element(angle, rotation.sin, rotation.sin.offset(row), column));
      });
    });
  }

  each_channel([&](int i, int side, int) {
    float value = value_of(source.values, values[i][side]);
    if (source.bias.given()) value = rounded(value + value_of(source.bias, biases[i][side]));
    pairs[i].value[side] = pairs[i].channel[side] < dim ? value : 0;
  });
  if (rotating == 0) return;
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    if (first + i * step >= rotating) continue;
    const auto [lower, upper] = pairs[i].value;
    pairs[i].value[0] = rounded(lower * cos[i][0] - upper * sin[i][0]);
    pairs[i].value[1] = rounded(upper * cos[i][1] + lower * sin[i][1]);
  }
}

}  // namespace warpfuse::cuda::decoding
