#include "decode/cpu/new_tokens.hpp"

#include <array>

#include "cpu/block.hpp"
#include "cpu/parallel.hpp"
#include "decode/keys.hpp"

namespace warpfuse::cpu::attention {
namespace {

template <class Value>
void prepare_by_pairs(const Attention& problem, const Projection& source, const Token& token,
                      bool rotates, float* channels) {
  constexpr int kPairs = 8;
  const int dim = problem.sizes.dim;
  for (int first = 0; 2 * first < dim; first += kPairs) {
    Pair pairs[kPairs];
    prepare_pairs<Value>(problem, source, token, rotates, first, 1, pairs);
    for (const Pair& pair : pairs) {
      for (const int side : {0, 1}) {
        if (pair.channel[side] < dim) channels[pair.channel[side]] = pair.value[side];
      }
    }
  }
}

void store_head(const Cache& cache, const Place& place, int kv_head, const float* channels,
                int dim) {
  const float scale = scale_of(cache, kv_head);
  visit_cached(cache.values.dtype, [&]<class Stored>(Tag<Stored>) {
    Stored* head = cache.values.as<Stored>() + cache.values.offset(place.row, kv_head, place.slot);
    for (int i = 0; i < dim; ++i) {
      head[channel_offset<Stored>(cache, i)] = encoded<Stored>(channels[i], scale);
    }
  });
}

void append_head(const Attention& problem, int kv_head, bool keys) {
  std::array<float, kMaxDecodeHeadSize> channels;
  for (int row = 0; row < problem.sizes.batch; ++row) {
    const Span span = span_of(problem, row);
    for (int token = 0; !span.skipped && token < problem.sizes.tokens; ++token) {
      const int slot = span.cached + token;
      prepare_head(problem, keys ? problem.k : problem.v, {row, token, kv_head, slot}, keys,
                   channels.data());
      store_head(keys ? problem.k_cache : problem.v_cache,
                 place_to_append(problem.placement, row, slot), kv_head, channels.data(),
                 problem.sizes.dim);
    }
  }
}

}  // namespace

void prepare_head(const Attention& problem, const Projection& source, const Token& token,
                  bool rotates, float* channels) {
  if (!source.dequantise.given() && !source.bias.given() &&
      !(rotates && problem.rotation.channels > 0)) {
    const Array<4>& values = source.values;
    std::get<Conversions<float>>(conversions())
        .read(values, values.offset(token.row, token.token, token.head), values.strides[3],
              problem.sizes.dim, channels);
  } else if (problem.dtype == DType::f32) {
    prepare_by_pairs<float>(problem, source, token, rotates, channels);
  } else if (problem.dtype == DType::f16) {
    prepare_by_pairs<Half>(problem, source, token, rotates, channels);
  } else {
    prepare_by_pairs<BFloat16>(problem, source, token, rotates, channels);
  }
}

void append(const Attention& problem) {
  // Only rows can collide, so a task takes all the rows of its heads, in order.
  constexpr std::int64_t kChannelsInTask = 2048;
  const Sizes& sizes = problem.sizes;
  const std::int64_t heads = 2 * std::int64_t{sizes.kv_heads};
  const std::int64_t in_task =
      ceil_div(kChannelsInTask, std::int64_t{sizes.batch} * sizes.tokens * sizes.dim);
  parallel_for(ceil_div(heads, in_task), [&](std::int64_t task) {
    for (std::int64_t i = task * in_task; i < std::min((task + 1) * in_task, heads); ++i) {
      append_head(problem, static_cast<int>(i / 2), i % 2 == 0);
    }
  });
}

}  // namespace warpfuse::cpu::attention
