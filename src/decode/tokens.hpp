// Prepares the new tokens: dequantises, adds the bias, rotates, and encodes for the cache. Each
// step rounds to the problem's dtype, as separate operators would.
//
// A head's channels are taken in *pairs*: the two that rotate together, or else two neighbours.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "decode/problems.hpp"

namespace warpfuse::decode {

/// One head of one new token.
struct Token {
  int row;
  int token;
  int head;
  int slot;
};

/// A pair's second channel is past the head's end if the size is odd.
struct Pair {
  int channel[2];
  float value[2];
};

WARPFUSE_SHARED std::int64_t position_of(const Rotation& rotation, int row, int slot) {
  const Array<1>& offsets = rotation.row_offsets;
  return slot + (offsets.given() ? read_integer(offsets, offsets.offset(row)) : rotation.offset);
}

/// The row of the rotary tables. A position outside them takes the nearest.
WARPFUSE_SHARED std::int64_t angles_row(const Rotation& rotation, const Token& token) {
  if (rotation.by_row) return token.row;
  const std::int64_t position = position_of(rotation, token.row, token.slot);
  return std::max<std::int64_t>(std::min(position, rotation.positions - 1), 0);
}

/// Pairs `first`, `first + step`, and so on. Channels past the head's end give 0. `Narrow` is
/// whether the dtype has 16 bits; `rotates` is false for values.
///
/// The loads all come before their first use, so that a GPU waits for memory once.
template <bool Narrow, int Count>
WARPFUSE_SHARED void prepare_pairs(const Attention& problem, const Projection& source,
                                   const Token& token, bool rotates, int first, int step,
                                   Pair (&pairs)[Count]) {
  using Bits = std::conditional_t<Narrow, std::uint16_t, std::uint32_t>;
  const Rotation& rotation = problem.rotation;
  const int rotating = rotates ? rotation.channels / 2 : 0;
  const int dim = problem.sizes.dim;
  const auto each_channel = [&](const auto& f) {
    WARPFUSE_UNROLL
    for (int i = 0; i < Count; ++i) {
      f(i, 0, std::min(pairs[i].channel[0], dim - 1));
      f(i, 1, std::min(pairs[i].channel[1], dim - 1));
    }
  };
  const auto decoded = [&](const Operand& array, std::uint32_t bits) {
    if constexpr (!Narrow) return array.apply_signs(__builtin_bit_cast(float, bits));
    const auto half = static_cast<std::uint16_t>(bits);
    return array.apply_signs(problem.dtype == DType::bf16 ? to_float(BFloat16{half})
                                                          : to_float(Half{half}));
  };

  WARPFUSE_UNROLL
  for (int i = 0; i < Count; ++i) {
    const int pair = first + i * step;
    const int apart = pair < rotating ? rotation.partner : 1;
    const int lower = apart == 1 ? 2 * pair : pair < apart ? pair : pair + pair / apart * apart;
    pairs[i] = {{lower, lower + apart}, {}};
  }

  std::uint32_t raw[Count][2]{};
  std::uint32_t bias[Count][2]{};
  float factor[Count][2]{};
  const std::int64_t start = source.values.offset(token.row, token.token, token.head);
  if (source.dequantise.given()) {
    each_channel([&](int i, int side, int channel) {
      raw[i][side] = source.values.as<std::uint32_t>()[start + channel * source.values.strides[3]];
      factor[i][side] =
          source.dequantise.as<float>()[source.dequantise.offset(token.head, channel)];
    });
  } else {
    each_channel([&](int i, int side, int channel) {
      raw[i][side] = source.values.as<Bits>()[start + channel * source.values.strides[3]];
    });
  }
  if (source.bias.given()) {
    each_channel([&](int i, int side, int channel) {
      bias[i][side] = source.bias.as<Bits>()[source.bias.offset(token.head, channel)];
    });
  }
  float cos[Count][2]{};
  float sin[Count][2]{};
  if (rotating > 0) {
    const std::int64_t row = angles_row(rotation, token);
    visit_real(rotation.cos.dtype, [&]<class Angle>(Tag<Angle>) {
      each_channel([&](int i, int side, int channel) {
        const int column = rotation.by_row ? channel : std::min(first + i * step, rotating - 1);
        cos[i][side] = convert<float>(rotation.cos.as<Angle>()[rotation.cos.offset(row, column)]);
        sin[i][side] = convert<float>(rotation.sin.as<Angle>()[rotation.sin.offset(row, column)]);
      });
    });
  }

  each_channel([&](int i, int side, int) {
    float value = decoded(source.values, raw[i][side]);
    if (source.dequantise.given()) {
      value =
          rounded_to(problem.dtype, static_cast<float>(static_cast<std::int32_t>(raw[i][side])) *
                                        source.dequantise.apply_signs(factor[i][side]));
    }
    if (source.bias.given()) {
      value = rounded_to(problem.dtype, value + decoded(source.bias, bias[i][side]));
    }
    pairs[i].value[side] = pairs[i].channel[side] < dim ? value : 0;
  });
  WARPFUSE_UNROLL
  for (int i = 0; i < Count; ++i) {
    if (first + i * step >= rotating) continue;
    const float own[2] = {pairs[i].value[0], pairs[i].value[1]};
    const float other[2] = {-own[1], own[0]};
    WARPFUSE_UNROLL
    for (int side = 0; side < 2; ++side) {
      pairs[i].value[side] =
          rounded_to(problem.dtype, own[side] * rotation.cos.apply_signs(cos[i][side]) +
                                        other[side] * rotation.sin.apply_signs(sin[i][side]));
    }
  }
}

/// What a cache holds for `value`, given its `scale_of`. An int8 cache holds NaN as 0.
template <class Stored>
WARPFUSE_SHARED Stored encoded(float value, float scale) {
  if constexpr (std::is_same_v<Stored, Float8>) {
    return to_float8(value / scale);
  } else if constexpr (std::is_same_v<Stored, std::int8_t>) {
    const float nearest = std::rint(value / scale);
    return static_cast<Stored>(nearest != nearest ? 0 : std::clamp(nearest, -128.0F, 127.0F));
  } else {
    return convert<Stored>(value * scale);  // the scale is 1 or -1
  }
}

/// The number that a cache's element holds, before its scale.
template <class Stored>
WARPFUSE_SHARED float cached_value(Stored element) {
  if constexpr (std::is_same_v<Stored, Float8>) {
    return to_float(element);
  } else {
    return convert<float>(element);
  }
}

}  // namespace warpfuse::decode
