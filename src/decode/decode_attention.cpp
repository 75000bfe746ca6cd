#include <cmath>

#include "core/dispatch.hpp"
#include "decode/arguments.hpp"

namespace warpfuse {
namespace {

using namespace decode;

constexpr Checks kChecks("decode_attention");

/// What the shapes of q and the caches say.
struct Geometry {
  Sizes sizes;
  int capacity;
};

void check_shape(Named argument, const Shape& expected, std::string_view axes) {
  if (argument.view == nullptr || argument.view->shape == expected) return;
  kChecks.fail(argument.name, " has shape ", argument.view->shape, "; expected ", expected,
               ", which is ", axes);
}

std::int64_t check_tables(const View& k_cache, std::int64_t batch, const DecodeOptions& options) {
  const std::int64_t slots = k_cache.shape[2];
  kChecks.input({"page_table", pointer_to(options.page_table)}, kIndexDTypes);
  kChecks.input({"beam_table", pointer_to(options.beam_table)}, kIndexDTypes);
  if (options.page_table && options.beam_table) {
    kChecks.fail("both page_table and beam_table are given; expected at most one");
  }
  if (options.page_table) {
    const Shape& shape = options.page_table->shape;
    if (shape.size() != 2 || shape[0] != batch) {
      kChecks.fail("page_table has shape ", shape, "; expected (", batch, ", max_pages)");
    }
    if (slots < 1 || slots > 1 << kMaxCountLog2 || shape[1] > 1 << kMaxCountLog2) {
      kChecks.fail("a row is ", shape[1], " pages of ", slots, " slots; expected pages that are ",
                   "not empty, and at most 2^", kMaxCountLog2, " slots in all");
    }
    return shape[1] * slots;
  }
  check_shape({"beam_table", pointer_to(options.beam_table)}, {batch, slots}, "[B, L]");
  if (options.beam_table ? k_cache.shape[0] < batch : k_cache.shape[0] != batch) {
    kChecks.fail("k_cache has shape ", k_cache.shape, "; expected ",
                 options.beam_table ? "at least " : "", batch, " rows, like q");
  }
  return slots;
}

Geometry check_main(const View& q, const View& k_cache, const View& v_cache, const View& lengths,
                    const DecodeOptions& options) {
  kChecks.input({"q", &q}, {DType::f16, DType::bf16, DType::f32});
  kChecks.input({"k_cache", &k_cache}, {q.dtype, DType::f8e4m3, DType::i8});
  kChecks.input({"v_cache", &v_cache}, {k_cache.dtype});
  kChecks.input({"lengths", &lengths}, kIndexDTypes);
  if (q.rank() != 3 && q.rank() != 4) {
    kChecks.fail("q has shape ", q.shape, "; expected [B, H, D] or [B, T, H, D]");
  }
  const std::int64_t batch = q.shape[0];
  const std::int64_t tokens = q.rank() == 4 ? q.shape[1] : 1;
  const std::int64_t heads = q.shape[q.rank() - 2];
  const std::int64_t dim = q.shape[q.rank() - 1];
  if (tokens > kMaxDecodeTokens) {
    kChecks.fail("q has ", tokens, " tokens (shape ", q.shape, "); the limit is ",
                 kMaxDecodeTokens);
  }
  if (k_cache.rank() != 4 || k_cache.shape[3] != dim) {
    kChecks.fail("k_cache has shape ", k_cache.shape, "; expected [B, G, L, D] or ",
                 "[pages, G, page_size, D], where q's D is ", dim);
  }
  check_shape({"v_cache", &v_cache}, k_cache.shape, "k_cache's");
  const std::int64_t kv_heads = k_cache.shape[1];
  if (kv_heads == 0 ? heads != 0 : heads == 0 || heads % kv_heads != 0) {
    kChecks.fail("q has ", heads, " heads; expected a positive multiple of the caches' ", kv_heads);
  }
  check_shape({"lengths", &lengths}, {batch}, "[B]");
  const std::int64_t capacity = check_tables(k_cache, batch, options);
  const auto some = [](std::int64_t size) { return std::max<std::int64_t>(size, 1); };
  check_limits(kChecks, some(batch) * some(tokens) * heads, dim, capacity);
  return {{static_cast<int>(batch), static_cast<int>(tokens), static_cast<int>(heads),
           static_cast<int>(kv_heads), static_cast<int>(dim)},
          static_cast<int>(capacity)};
}

void check_new_tokens(const View& q, const Sizes& sizes, const DecodeOptions& options) {
  if (options.k.has_value() != options.v.has_value()) {
    kChecks.fail(options.k ? "k is given without v" : "v is given without k", "; expected both");
  }
  Shape expected = q.shape;
  expected[q.rank() - 2] = sizes.kv_heads;
  for (const Named token : {Named{"k", pointer_to(options.k)}, Named{"v", pointer_to(options.v)}}) {
    kChecks.input(token, {q.dtype});
    check_shape(token, expected, "q's with the caches' heads");
  }
}

void check_rotary(const Sizes& sizes, const DecodeOptions& options) {
  const Named offsets{"position_offset", std::get_if<View>(&options.position_offset)};
  kChecks.input(offsets, kIndexDTypes);
  if (offsets.view != nullptr && offsets.view->rank() > 0) {
    check_shape(offsets, {sizes.batch}, "[B]");
  }
  if (!options.rotary) return;
  const View& cos = options.rotary->cos;
  kChecks.input({"rotary's cos", &cos}, kRealDTypes);
  kChecks.input({"rotary's sin", &options.rotary->sin}, {cos.dtype});
  if (cos.rank() != 2 || cos.shape[0] == 0 || 2 * cos.shape[1] > sizes.dim) {
    kChecks.fail("rotary's cos has shape ", cos.shape,
                 "; expected [positions, R/2], with some positions and R/2 at most ",
                 sizes.dim / 2);
  }
  check_shape({"rotary's sin", &options.rotary->sin}, cos.shape, "cos's");
}

void check_scoring(const View& q, const Geometry& geometry, const DecodeOptions& options) {
  View scores(nullptr, q.dtype, q.shape);
  scores.shape.back() = geometry.capacity;
  if (options.mask) kChecks.mask({"mask", &*options.mask}, {"the score array", &scores});
  kChecks.input({"bias", pointer_to(options.bias)}, kRealDTypes);
  if (options.bias) kChecks.broadcasts_to({"bias", &*options.bias}, {"the score array", &scores});
  for (const Named per_head : {Named{"alibi_slopes", pointer_to(options.alibi_slopes)},
                               Named{"sinks", pointer_to(options.sinks)}}) {
    kChecks.input(per_head, kRealDTypes);
    check_shape(per_head, {geometry.sizes.heads}, "[H]");
  }
  if (options.scale) kChecks.finite("scale", *options.scale, DType::f32);
  if (options.softcap) check_positive(kChecks, "softcap", *options.softcap);
  if (options.window && *options.window < 1) {
    kChecks.fail("window is ", *options.window, "; expected at least 1");
  }
}

void check_cache_scale(std::string_view name, const CacheScale& scale, const View& cache) {
  const View* scales = std::get_if<View>(&scale);
  if (itemsize(cache.dtype) != 1 && (scales != nullptr || std::get<double>(scale) != 1)) {
    kChecks.fail(name, " is given, but the caches are ", cache.dtype, "; expected 8-bit ones");
  }
  if (scales == nullptr) return check_positive(kChecks, name, std::get<double>(scale));
  kChecks.input({name, scales}, kRealDTypes);
  if (scales->rank() > 1 || scales->size() != 1) {
    check_shape({name, scales}, {cache.shape[1]}, "[G], or one number");
  }
}

Geometry check_all(const View& q, const View& k_cache, const View& v_cache, const View& lengths,
                   const DecodeOptions& options) {
  const Geometry geometry = check_main(q, k_cache, v_cache, lengths, options);
  check_new_tokens(q, geometry.sizes, options);
  check_rotary(geometry.sizes, options);
  check_scoring(q, geometry, options);
  check_cache_scale("k_scale", options.k_scale, k_cache);
  check_cache_scale("v_scale", options.v_scale, v_cache);
  return geometry;
}

Description description_of(const View& q, const Sizes& sizes, bool with_lse) {
  const int queries = sizes.kv_heads == 0 ? 0 : sizes.queries_per_kv_head();
  Description description{{{"out", q.dtype, q.shape}},
                          static_cast<std::size_t>(scratch_limit(queries, sizes.dim))};
  if (with_lse)
    description.results.push_back({"lse", DType::f32, {q.shape.begin(), q.shape.end() - 1}});
  return description;
}

/// An array with q's leading axes, given a token axis if q has none.
template <int Rank>
Array<Rank> by_token(const View* view, const View& q) {
  Array<Rank> array = array_of<Rank>(view);
  if (q.rank() == 3) std::swap(array.strides[0], array.strides[1]);
  return array;
}

Cache scaled_cache(const View& view, const CacheScale& scale) {
  Cache cache = plain_cache(view);
  if (const double* number = std::get_if<double>(&scale)) cache.scale = static_cast<float>(*number);
  cache.head_scales = array_of<1>(std::get_if<View>(&scale));
  return cache;
}

Placement placement_of(const View& cache, const DecodeOptions& options) {
  if (!options.page_table && !options.beam_table) return {.cache_rows = cache.shape[0]};
  const bool paged = options.page_table.has_value();
  Array<3> table = array_of<3>(pointer_to(paged ? options.page_table : options.beam_table));
  std::swap(table.strides[0], table.strides[1]);
  return {.kind = paged ? Placement::Kind::pages : Placement::Kind::beams,
          .page_size = paged ? static_cast<int>(cache.shape[2]) : 1,
          .cache_rows = cache.shape[0],
          .table = table};
}

Rotation rotation_of(const DecodeOptions& options) {
  if (!options.rotary || options.rotary->cos.shape[1] == 0) return {};
  const Rotary& rotary = *options.rotary;
  const auto pairs = static_cast<int>(rotary.cos.shape[1]);
  const std::int64_t* offset = std::get_if<std::int64_t>(&options.position_offset);
  return {.channels = 2 * pairs,
          .partner = rotary.style == RotaryStyle::halves ? pairs : 1,
          .positions = rotary.cos.shape[0],
          .cos = array_of<2>(&rotary.cos),
          .sin = array_of<2>(&rotary.sin),
          .offset = offset != nullptr ? *offset : 0,
          .row_offsets = array_of<1>(std::get_if<View>(&options.position_offset))};
}

Scoring scoring_of(const View& q, int dim, const DecodeOptions& options) {
  constexpr std::int64_t kUnlimited = 1 << kMaxCountLog2;
  return {.scale = static_cast<float>(options.scale.value_or(1 / std::sqrt(dim))),
          .softcap = static_cast<float>(options.softcap.value_or(0)),
          .window = static_cast<int>(std::min(options.window.value_or(kUnlimited), kUnlimited)),
          .mask = by_token<4>(pointer_to(options.mask), q),
          .bias = by_token<4>(pointer_to(options.bias), q),
          .alibi_slopes = array_of<1>(pointer_to(options.alibi_slopes)),
          .sinks = array_of<1>(pointer_to(options.sinks))};
}

}  // namespace

Description describe::decode_attention(const View& q, const View& k_cache, const View& v_cache,
                                       const View& lengths, const DecodeOptions& options,
                                       bool with_lse) {
  return description_of(q, check_all(q, k_cache, v_cache, lengths, options).sizes, with_lse);
}

void decode_attention(const Context& context, const View& q, const View& k_cache,
                      const View& v_cache, const View& lengths, const View& out,
                      const DecodeOptions& options, const std::optional<View>& lse) {
  const auto [sizes, capacity] = check_all(q, k_cache, v_cache, lengths, options);
  const Named keys{"k_cache", &k_cache};
  const Named values{"v_cache", &v_cache};
  const Arguments inputs = {{"q", &q},
                            {"lengths", &lengths},
                            {"k", pointer_to(options.k)},
                            {"v", pointer_to(options.v)},
                            {"rotary's cos", options.rotary ? &options.rotary->cos : nullptr},
                            {"rotary's sin", options.rotary ? &options.rotary->sin : nullptr},
                            {"mask", pointer_to(options.mask)},
                            {"bias", pointer_to(options.bias)},
                            {"page_table", pointer_to(options.page_table)},
                            {"beam_table", pointer_to(options.beam_table)},
                            {"alibi_slopes", pointer_to(options.alibi_slopes)},
                            {"sinks", pointer_to(options.sinks)},
                            {"k_scale", std::get_if<View>(&options.k_scale)},
                            {"v_scale", std::get_if<View>(&options.v_scale)},
                            {"position_offset", std::get_if<View>(&options.position_offset)}};
  const Description description = description_of(q, sizes, lse.has_value());
  kChecks.arrays(context, inputs, description, {&out, pointer_to(lse)});
  kChecks.arrays(context, {keys, values}, description, {&out, pointer_to(lse)});
  if (options.k) {
    kChecks.updated(context, inputs, keys, InPlace::refused);
    kChecks.updated(context, inputs, values, InPlace::refused);
    kChecks.updated(context, {keys}, values, InPlace::refused);
  }

  const Attention problem{.sizes = sizes,
                          .capacity = capacity,
                          .dtype = q.dtype,
                          .lengths = array_of<1>(&lengths),
                          .k_cache = scaled_cache(k_cache, options.k_scale),
                          .v_cache = scaled_cache(v_cache, options.v_scale),
                          .placement = placement_of(k_cache, options),
                          .q = {by_token<4>(&q, q)},
                          .k = {by_token<4>(pointer_to(options.k), q)},
                          .v = {by_token<4>(pointer_to(options.v), q)},
                          .rotation = rotation_of(options),
                          .scoring = scoring_of(q, sizes.dim, options),
                          .results = {by_token<4>(&out, q), by_token<3>(pointer_to(lse), q)}};
  check_indices(kChecks, context, problem,
                {"lengths", options.page_table ? "page_table" : "beam_table"});
  dispatch(context, problem);
}

}  // namespace warpfuse
