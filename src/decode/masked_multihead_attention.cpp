// Paddle reads most of its arguments flat, so each is accepted in any shape of the right size.
#include <cmath>

#include "core/dispatch.hpp"
#include "decode/arguments.hpp"
#include "warpfuse/paddle.hpp"

namespace warpfuse {
namespace {

using namespace decode;

constexpr Checks kChecks("masked_multihead_attention");

DType check_dtypes(const View& x, const View& cache_kv, const PaddleOptions& options) {
  kChecks.input({"x", &x}, {DType::f16, DType::bf16, DType::f32, DType::i32});
  const bool quantised = x.dtype == DType::i32;
  if (quantised && !options.compute_dtype) {
    kChecks.fail("x is int32, but compute_dtype is 'default'; expected 'fp16', 'bf16' or 'fp32'");
  }
  const DType dtype = options.compute_dtype.value_or(x.dtype);
  if (!quantised && dtype != x.dtype) {
    kChecks.fail("compute_dtype is ", dtype, "; expected 'default' or x's dtype, ", x.dtype);
  }
  kChecks.dtype("compute_dtype", dtype, {DType::f16, DType::bf16, DType::f32});
  if (quantised != options.qkv_out_scale.has_value()) {
    kChecks.fail("qkv_out_scale is ", quantised ? "missing" : "given", ", but x is ", x.dtype,
                 "; expected it exactly when x is int32");
  }
  kChecks.input({"cache_kv", &cache_kv}, {dtype});
  kChecks.input({"bias", pointer_to(options.bias)}, {dtype});
  kChecks.input({"src_mask", pointer_to(options.src_mask)}, {dtype});
  kChecks.input({"qkv_out_scale", pointer_to(options.qkv_out_scale)}, {DType::f32});
  kChecks.input({"sequence_lengths", pointer_to(options.sequence_lengths)}, kIndexDTypes);
  kChecks.input({"beam_cache_offset", pointer_to(options.beam_cache_offset)}, kIndexDTypes);
  return dtype;
}

Sizes check_sizes(const View& x, const View& cache_kv, const PaddleOptions& options) {
  if (x.rank() != 2) kChecks.fail("x has shape ", x.shape, "; expected [B, (H + 2G)·D]");
  const Shape& cache = cache_kv.shape;
  if (cache.size() != 5 || cache[0] != 2 || cache[1] < x.shape[0] || cache[2] == 0) {
    kChecks.fail("cache_kv has shape ", cache, "; expected [2, rows, G, L, D], with at least x's ",
                 x.shape[0], " rows");
  }
  const std::int64_t kv_heads = cache[2];
  const std::int64_t dim = cache[4];
  check_limits(kChecks, 0, dim, cache[3]);
  const std::int64_t heads = x.shape[1] / dim - 2 * kv_heads;
  if (x.shape[1] % dim != 0 || heads < 1 || heads % kv_heads != 0) {
    kChecks.fail("x has shape ", x.shape, "; expected (H + 2G)·D columns, where cache_kv's G is ",
                 kv_heads, ", its D is ", dim, " and H is a multiple of G");
  }
  check_limits(kChecks, std::max<std::int64_t>(x.shape[0], 1) * heads, dim, cache[3]);
  const int pack = 16 / itemsize(cache_kv.dtype);
  if (options.key_layout == KeyLayout::paddle && dim % pack != 0) {
    kChecks.fail("the head size is ", dim, "; Paddle's key layout in ", cache_kv.dtype,
                 " needs a multiple of ", pack, ", unlike key_layout='plain'");
  }
  return {static_cast<int>(x.shape[0]), 1, static_cast<int>(heads), static_cast<int>(kv_heads),
          static_cast<int>(dim)};
}

void check_count(Named argument, std::int64_t expected, std::string_view formula) {
  if (argument.view == nullptr || argument.view->size() == expected) return;
  kChecks.fail(argument.name, " has shape ", argument.view->shape, "; expected ", formula, " = ",
               expected, " elements");
}

void check_time_step(const Sizes& sizes, std::int64_t slots, const PaddleOptions& options) {
  const auto& lengths = options.sequence_lengths;
  if (lengths && lengths->size() < sizes.batch) {
    kChecks.fail("sequence_lengths has shape ", lengths->shape, "; expected a length for each of ",
                 sizes.batch, " rows");
  }
  if (!options.src_mask) {
    if (lengths) return;
    kChecks.fail("neither sequence_lengths nor src_mask is given; expected one, for the time step");
  }
  const Shape& mask = options.src_mask->shape;
  if (mask.size() != 4 || mask[0] < sizes.batch || (mask[1] != 1 && mask[1] != sizes.heads) ||
      mask[2] != 1) {
    kChecks.fail("src_mask has shape ", mask, "; expected (", sizes.batch, ", 1 or ", sizes.heads,
                 ", 1, M)");
  }
  if (!lengths && (mask[3] < 1 || mask[3] > slots)) {
    kChecks.fail<IndexError>("src_mask has ", mask[3], " columns, so the time step is ",
                             mask[3] - 1, "; expected 0 to ", slots - 1, ", a slot of cache_kv");
  }
}

void check_rotary(const Sizes& sizes, const PaddleOptions& options) {
  const std::int64_t runs = options.rotary_emb_dims;
  if (runs == 0) return;
  if (runs < 0 || runs > sizes.dim ||
      sizes.dim % (options.use_neox_rotary_style ? 2 * runs : 2) != 0) {
    kChecks.fail("rotary_emb_dims is ", runs,
                 "; expected 0, or a number of even parts of the head size ", sizes.dim);
  }
  if (!options.rotary_tensor) {
    kChecks.fail("rotary_emb_dims is ", runs, ", but rotary_tensor is missing; expected both");
  }
  const Named angles{"rotary_tensor", &*options.rotary_tensor};
  kChecks.input(angles, {DType::f32});
  check_count(angles, std::int64_t{2} * sizes.batch * sizes.dim, "2·B·D");
}

void check_beams(const Sizes& sizes, std::int64_t slots, const PaddleOptions& options) {
  if (!options.beam_cache_offset) return;
  const Shape& shape = options.beam_cache_offset->shape;
  if (shape.size() != 3 || shape[1] == 0 || shape[1] > 1 << kMaxCountLog2 ||
      shape[0] * shape[1] != sizes.batch || shape[2] != slots) {
    kChecks.fail("beam_cache_offset has shape ", shape, "; expected [B / W, W, L], where B is ",
                 sizes.batch, " and L is ", slots);
  }
}

void check_output_steps(const Sizes& sizes, DType dtype, const PaddleOptions& options) {
  if (options.out_shift) {
    if (!options.out_smooth) kChecks.fail("out_shift is given without out_smooth; expected both");
    for (const Named step :
         {Named{"out_shift", &*options.out_shift}, Named{"out_smooth", &*options.out_smooth}}) {
      kChecks.input(step, {dtype});
      check_count(step, std::int64_t{sizes.heads} * sizes.dim, "H·D");
    }
  }
  kChecks.finite("out_scale", options.out_scale, DType::f32);
  const double lowest = options.quant_min_bound;
  const double highest = options.quant_max_bound;
  if (options.out_scale > 0 && !(lowest >= -128 && lowest <= highest && highest <= 127)) {
    kChecks.fail("quant_min_bound and quant_max_bound are ", lowest, " and ", highest,
                 "; expected a range within int8's");
  }
}

Sizes check_all(const View& x, const View& cache_kv, const PaddleOptions& options) {
  const DType dtype = check_dtypes(x, cache_kv, options);
  const Sizes sizes = check_sizes(x, cache_kv, options);
  check_count({"bias", pointer_to(options.bias)}, x.shape[1], "(H + 2G)·D");
  check_count({"qkv_out_scale", pointer_to(options.qkv_out_scale)}, x.shape[1], "(H + 2G)·D");
  check_time_step(sizes, cache_kv.shape[3], options);
  check_rotary(sizes, options);
  check_beams(sizes, cache_kv.shape[3], options);
  check_output_steps(sizes, dtype, options);
  return sizes;
}

Description description_of(const Sizes& sizes, DType dtype, const PaddleOptions& options) {
  return {{{"out",
            options.out_scale > 0 ? DType::i8 : dtype,
            {sizes.batch, std::int64_t{sizes.heads} * sizes.dim}}},
          static_cast<std::size_t>(scratch_limit(sizes.group(), sizes.dim))};
}

/// The same elements, in the same order, in another shape.
template <int Rank>
Array<Rank> reshaped(Named argument, const std::array<std::int64_t, std::size_t{Rank}>& shape) {
  if (argument.view == nullptr || argument.view->size() == 0) return {};
  const View& view = *argument.view;
  Array<Rank> array{operand(view)};
  Loop runs = folded(make_loop(view.shape, {&view}));
  Dim* run = runs.begin();
  for (int axis = Rank - 1; axis >= 0; --axis) {
    if (shape[axis] == 1) continue;
    if (run->size == 1) ++run;
    if (run->size % shape[axis] != 0) {
      kChecks.fail(argument.name, " has shape ", view.shape, " and strides ", view.strides,
                   "; expected strides that can be viewed as ", Shape(shape.begin(), shape.end()));
    }
    array.strides[axis] = run->strides[0];
    run->size /= shape[axis];
    run->strides[0] *= shape[axis];
  }
  return array;
}

/// From `first` on along an axis.
template <int Rank>
Array<Rank> from(Array<Rank> array, int axis, std::int64_t first) {
  if (array.given()) array.data = array.advanced(first * array.strides[axis]).data;
  return array;
}

/// One position of the first axis.
template <int Rank>
Array<Rank - 1> at(const Array<Rank>& array, std::int64_t index) {
  Array<Rank - 1> slice{static_cast<Operand>(from(array, 0, index))};
  std::copy_n(array.strides + 1, Rank - 1, slice.strides);
  return slice;
}

Cache cache_of(const View& cache_kv, int half, KeyLayout layout) {
  const Array<4> values = at(array_of<5>(&cache_kv), half);
  const int pack = 16 / itemsize(cache_kv.dtype);
  Cache cache{values, pack * values.strides[3]};
  if (layout == KeyLayout::plain) return cache;
  const std::int64_t slots = cache_kv.shape[3];
  if (slots > 1 && values.strides[2] != cache_kv.shape[4] * values.strides[3]) {
    kChecks.fail("cache_kv has shape ", cache_kv.shape, " and strides ", cache_kv.strides,
                 "; Paddle's key layout needs each head's [L, D] evenly spaced in row-major order");
  }
  cache.values.strides[2] = pack * values.strides[3];
  cache.pack_stride = slots * pack * values.strides[3];
  return cache;
}

Placement placement_of(const View& cache_kv, const PaddleOptions& options) {
  if (!options.beam_cache_offset) return {.cache_rows = cache_kv.shape[1]};
  return {.kind = Placement::Kind::relative_beams,
          .beam_width = static_cast<int>(options.beam_cache_offset->shape[1]),
          .cache_rows = cache_kv.shape[1],
          .table = array_of<3>(&*options.beam_cache_offset)};
}

Rotation rotation_of(const Sizes& sizes, Named angles, const PaddleOptions& options) {
  if (angles.view == nullptr) return {};
  const Array<3> both = reshaped<3>(angles, {2, sizes.batch, sizes.dim});
  const auto runs = static_cast<int>(options.rotary_emb_dims);
  return {.channels = sizes.dim,
          .partner = options.use_neox_rotary_style ? sizes.dim / (2 * runs) : 1,
          .by_row = true,
          .cos = at(both, 0),
          .sin = at(both, 1)};
}

Quantisation quantisation_of(const PaddleOptions& options) {
  const auto highest = static_cast<float>(options.quant_max_bound);
  return {highest * static_cast<float>(options.out_scale),
          static_cast<float>(options.quant_min_bound), highest, options.quant_round_type == 0};
}

}  // namespace

Description describe::masked_multihead_attention(const View& x, const View& cache_kv,
                                                 const PaddleOptions& options) {
  return description_of(check_all(x, cache_kv, options), cache_kv.dtype, options);
}

void masked_multihead_attention(const Context& context, const View& x, const View& cache_kv,
                                const View& out, const PaddleOptions& options) {
  const Sizes sizes = check_all(x, cache_kv, options);
  const Named bias{"bias", pointer_to(options.bias)};
  const Named mask{"src_mask", pointer_to(options.src_mask)};
  const Named lengths{"sequence_lengths", pointer_to(options.sequence_lengths)};
  const Named angles{"rotary_tensor",
                     options.rotary_emb_dims > 0 ? pointer_to(options.rotary_tensor) : nullptr};
  const Named beams{"beam_cache_offset", pointer_to(options.beam_cache_offset)};
  const Named scales{"qkv_out_scale", pointer_to(options.qkv_out_scale)};
  const Named shift{"out_shift", pointer_to(options.out_shift)};
  const Named smooth{"out_smooth", options.out_shift ? pointer_to(options.out_smooth) : nullptr};
  const Arguments inputs = {{"x", &x}, bias, mask, lengths, angles, beams, scales, shift, smooth};
  const Description description = description_of(sizes, cache_kv.dtype, options);
  kChecks.arrays(context, inputs, description, {&out});
  kChecks.arrays(context, {{"cache_kv", &cache_kv}}, description, {&out});
  kChecks.updated(context, inputs, {"cache_kv", &cache_kv}, InPlace::refused);

  const std::int64_t all_heads = x.shape[1] / sizes.dim;
  const Projection packed{reshaped<4>({"x", &x}, {sizes.batch, 1, all_heads, sizes.dim}),
                          reshaped<2>(scales, {all_heads, sizes.dim}),
                          reshaped<2>(bias, {all_heads, sizes.dim})};
  const auto from_head = [&](int head) {
    return Projection{from(packed.values, 2, head), from(packed.dequantise, 0, head),
                      from(packed.bias, 0, head)};
  };
  Array<4> additive_mask = array_of<4>(mask.view);
  std::swap(additive_mask.strides[1], additive_mask.strides[2]);
  const auto capacity = static_cast<int>(
      mask.view != nullptr ? std::min(cache_kv.shape[3], mask.view->shape[3]) : cache_kv.shape[3]);

  const Attention problem{
      .sizes = sizes,
      .capacity = capacity,
      .dtype = cache_kv.dtype,
      .common_length = capacity - 1,
      .lengths = reshaped<1>(lengths, {lengths.view != nullptr ? lengths.view->size() : 0}),
      .k_cache = cache_of(cache_kv, 0, options.key_layout),
      .v_cache = cache_of(cache_kv, 1, KeyLayout::plain),
      .placement = placement_of(cache_kv, options),
      .q = packed,
      .k = from_head(sizes.heads),
      .v = from_head(sizes.heads + sizes.kv_heads),
      .rotation = rotation_of(sizes, angles, options),
      .scoring = {.scale = static_cast<float>(1 / std::sqrt(sizes.dim)), .bias = additive_mask},
      .results = {.out = reshaped<4>({"out", &out}, {sizes.batch, 1, sizes.heads, sizes.dim}),
                  .shift = reshaped<2>(shift, {sizes.heads, sizes.dim}),
                  .smooth = reshaped<2>(smooth, {sizes.heads, sizes.dim}),
                  .quantisation = quantisation_of(options)}};
  check_indices(kChecks, context, problem,
                {lengths.name, beams.name, capacity < cache_kv.shape[3] ? mask.name : "cache_kv"});
  dispatch(context, problem);
}

}  // namespace warpfuse
