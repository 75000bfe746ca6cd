#include "decode/cpu/new_tokens.hpp"

#include <algorithm>
#include <array>

#include "cpu/parallel.hpp"
#include "decode/cpu/reals.hpp"
#include "decode/keys.hpp"

namespace warpfuse::cpu::attention {
namespace {

using Channels = std::array<float, kMaxDecodeHeadSize>;

void round_to(DType dtype, float* channels, int count) {
  if (dtype == DType::f32) return;
  std::array<std::uint16_t, kMaxDecodeHeadSize> bits;
  const Array<1> narrow{{bits.data(), dtype}, {1}};
  write_reals(channels, count, narrow, 0);
  read_reals(narrow, 0, count, channels);
}

void dequantise(const Projection& source, const Token& token, int dim, float* channels) {
  const Array<4>& values = source.values;
  const auto* integers =
      values.as<std::int32_t>() + values.offset(token.row, token.token, token.head);
  read_reals(source.dequantise, source.dequantise.offset(token.head), dim, channels);
  for (int i = 0; i < dim; ++i) {
    channels[i] *= values.apply_signs(static_cast<float>(integers[i * values.strides[3]]));
  }
}

void add_bias(const Array<2>& bias, int head, int dim, float* channels) {
  Channels terms;
  read_reals(bias, bias.offset(head), dim, terms.data());
  for (int i = 0; i < dim; ++i) channels[i] += terms[i];
}

void rotate(const Rotation& rotation, const Token& token, float* channels) {
  const std::int64_t row = angles_row(rotation, token);
  const int columns = rotation.by_row ? rotation.channels : rotation.channels / 2;
  Channels cos;
  Channels sin;
  read_reals(rotation.cos, rotation.cos.offset(row), columns, cos.data());
  read_reals(rotation.sin, rotation.sin.offset(row), columns, sin.data());
  const int partner = rotation.partner;
  for (int run = 0; run < rotation.channels; run += 2 * partner) {
    float* lowers = channels + run;
    float* uppers = lowers + partner;
    const int lower_column = rotation.by_row ? run : run / 2;
    const int upper_column = rotation.by_row ? run + partner : run / 2;
    for (std::int64_t i = 0; i < partner; ++i) {
      const float lower = lowers[i];
      const float upper = uppers[i];
      lowers[i] = lower * cos[lower_column + i] - upper * sin[lower_column + i];
      uppers[i] = upper * cos[upper_column + i] + lower * sin[upper_column + i];
    }
  }
}

void store_head(const Cache& cache, const Place& place, int kv_head, const Channels& channels,
                int dim) {
  const float scale = scale_of(cache, kv_head);
  visit_cached(cache.values.dtype, [&]<class Stored>(Tag<Stored>) {
    // Apart from the scattered stores, so that it vectorises.
    std::array<Stored, kMaxDecodeHeadSize> elements;
    for (int i = 0; i < dim; ++i) elements[i] = encoded<Stored>(channels[i], scale);
    Stored* head = cache.values.as<Stored>() + cache.values.offset(place.row, kv_head, place.slot);
    for (int i = 0; i < dim; ++i) head[channel_offset<Stored>(cache, i)] = elements[i];
  });
}

void append_head(const Attention& problem, int kv_head, bool keys) {
  Channels channels;
  for (int row = 0; row < problem.sizes.batch; ++row) {
    const Span span = span_of(problem, row);
    for (int token = 0; !span.skipped && token < problem.sizes.tokens; ++token) {
      const int slot = span.cached + token;
      prepare_head(problem, keys ? problem.k : problem.v, {row, token, kv_head, slot}, keys,
                   channels.data());
      store_head(keys ? problem.k_cache : problem.v_cache,
                 place_to_append(problem.placement, row, slot), kv_head, channels,
                 problem.sizes.dim);
    }
  }
}

}  // namespace

void prepare_head(const Attention& problem, const Projection& source, const Token& token,
                  bool rotates, float* channels) {
  const int dim = problem.sizes.dim;
  if (source.dequantise.given()) {
    dequantise(source, token, dim, channels);
    round_to(problem.dtype, channels, dim);
  } else {
    read_reals(source.values, source.values.offset(token.row, token.token, token.head), dim,
               channels);
  }
  if (source.bias.given()) {
    add_bias(source.bias, token.head, dim, channels);
    round_to(problem.dtype, channels, dim);
  }
  if (rotates && problem.rotation.channels > 0) {
    rotate(problem.rotation, token, channels);
    round_to(problem.dtype, channels, problem.rotation.channels);
  }
}

void append(const Attention& problem) {
  // Only rows can collide, so a task takes all the rows of its heads, in order.
  constexpr std::int64_t kChannelsInTask = 4096;
  const Sizes& sizes = problem.sizes;
  const std::int64_t heads = 2 * std::int64_t{sizes.kv_heads};
  const std::int64_t in_task =
      ceil_div(kChannelsInTask, std::int64_t{sizes.batch} * sizes.tokens * sizes.dim);
  parallel_ranges(heads, in_task, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      append_head(problem, static_cast<int>(i / 2), i % 2 == 0);
    }
  });
}

}  // namespace warpfuse::cpu::attention
