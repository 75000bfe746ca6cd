// The Decode operators, on shapes that reach every kernel and schedule, with only the scratch
// described. They are small, so that a sanitizer can follow them.
#include <deque>

#include "core/message.hpp"
#include "decode_reference.hpp"
#include "device_array.hpp"

namespace warpfuse::testing {
namespace {

using enum DType;

struct DTypes {
  DType q;
  DType cache;
};

constexpr std::initializer_list<DTypes> kKernels = {
    {f16, f16}, {bf16, bf16}, {f32, f32}, {f16, i8}, {f32, i8}, {bf16, f8e4m3}, {f32, f8e4m3}};
constexpr std::initializer_list<DTypes> kOnTensorCores = {
    {f16, f16}, {bf16, bf16}, {bf16, i8}, {f16, f8e4m3}};
constexpr std::initializer_list<DTypes> kEachWidth = {{bf16, bf16}, {f32, f32}, {f16, f8e4m3}};

/// A GPU splits rows by their lengths only if they could be long.
constexpr int kLargeCapacity = 1 << 16;
/// What f32 arithmetic may cost, on values up to 2.
constexpr double kArithmeticError = 2e-5;

/// Of a result: softmax weights round to its dtype, and then it does.
double error_in(DType dtype) { return kArithmeticError + 4 * rounding_of(dtype); }

template <class F>
HostArray mapped(HostArray array, const F& f) {
  std::transform(array.values.begin(), array.values.end(), array.values.begin(), f);
  return array;
}

/// An int8 cache has -128 where the others have NaN.
HostArray as_cached(const HostArray& cache, DType dtype) {
  if (itemsize(dtype) > 1) return cache;
  return mapped(cache, [&](double x) { return dtype == i8 && std::isnan(x) ? -128 : 4 * x; });
}

/// Tokens at odd slots make a quarter turn, which is exact. This undoes it.
HostArray before_rotation(const ReferenceStep& step, HostArray tokens) {
  if (!step.rotates) return tokens;
  const int half = step.dim / 2;
  for (int i = 0; i < step.batch * step.tokens; ++i) {
    if (step.slot_of(i / step.tokens, i % step.tokens) % 2 == 0) continue;
    for (int head = 0; head < tokens.shape[2]; ++head) {
      double* channels = &tokens(i / step.tokens, i % step.tokens, head, 0);
      std::swap_ranges(channels, channels + half, channels + half);
      std::transform(channels + half, channels + 2 * half, channels + half, std::negate());
    }
  }
  return tokens;
}

class DecodeFamily : public OnEachDevice {
 protected:
  Array& result(DType dtype, const Shape& shape, std::int64_t offset = 0) {
    return arrays_.emplace_back(dtype, shape, GetParam(), offset);
  }

  Array& place(DType dtype, const HostArray& host, std::int64_t offset = 0) {
    Array& array = result(dtype, host.shape, offset);
    array.set({host.values.begin(), host.values.end()});
    return array;
  }

  Array& place_lengths(const ReferenceStep& step) {
    Array& array = result(i32, {step.batch});
    array.set({step.lengths.begin(), step.lengths.end()});
    return array;
  }

  static void expect(Array& array, const HostArray& expected, double allowed, const char* name) {
    const Values values = array.get();
    ASSERT_EQ(values.size(), expected.values.size()) << name;
    for (std::size_t i = 0; i < values.size(); ++i) {
      const double got = values[i].real();
      const double exact = expected.values[i];
      if (got == exact || std::abs(got - exact) <= allowed) continue;
      if (std::isnan(got) && std::isnan(exact)) continue;
      FAIL() << name << "[" << i << "] is " << got << "; expected " << exact;
    }
  }

  Quarters draw_;
  std::deque<Array> arrays_;
};

class DecodeRoutes : public DecodeFamily {
 protected:
  void check(const DecodeCase& given, std::initializer_list<DTypes> kernels = kEachWidth) {
    const ReferenceStep before(given, draw_);
    ReferenceStep after = before;
    after.run();
    for (const DTypes dtypes : kernels) {
      SCOPED_TRACE(message(dtypes.q, " q ", before.q.shape, ", ", dtypes.cache, " caches ",
                           before.k_cache.shape, ", capacity ", before.capacity, ", offset ",
                           before.offset));
      arrays_.clear();
      compare(before, after, dtypes);
    }
  }

 private:
  Rotary quarter_turns(const ReferenceStep& step) {
    int positions = 1;
    for (int row = 0; row < step.batch; ++row) positions = std::max(positions, step.end_of(row));
    HostArray sin({positions, step.dim / 2}, 0);
    for (int odd = 1; odd < positions; odd += 2) std::fill_n(&sin(odd, 0), step.dim / 2, 1);
    return {place(f32, mapped(sin, [](double x) { return 1 - x; })), place(f32, sin)};
  }

  DecodeOptions options_for(const ReferenceStep& step, DTypes dtypes) {
    DecodeOptions options{.window = step.window};
    if (step.rotates) options.rotary = quarter_turns(step);
    if (step.appends) {
      options.k = place(dtypes.q, before_rotation(step, step.k), step.offset);
      options.v = place(dtypes.q, step.v, step.offset);
    }
    if (step.page_size > 0) options.page_table = place(i32, step.table);
    if (step.beams) options.beam_table = place(i64, step.table);
    if (itemsize(dtypes.cache) == 1) {
      options.k_scale = 0.25;
      options.v_scale = View(place(f32, HostArray({step.kv_heads}, 0.25)));
    }
    if (step.masked || step.adjusted) options.mask = place(boolean, step.mask);
    if (step.adjusted) {
      options.bias = place(dtypes.q, step.bias);
      options.alibi_slopes = place(f32, step.slopes);
      options.sinks = place(f32, step.sinks);
      options.softcap = step.softcap;
    }
    return options;
  }

  void compare(const ReferenceStep& before, const ReferenceStep& after, DTypes dtypes) {
    const DecodeOptions options = options_for(before, dtypes);
    const View q = place(dtypes.q, before_rotation(before, before.q), before.offset);
    const View lengths = place_lengths(before);
    Array& k_cache = place(dtypes.cache, as_cached(before.k_cache, dtypes.cache), before.offset);
    Array& v_cache = place(dtypes.cache, as_cached(before.v_cache, dtypes.cache), before.offset);
    Array& out = result(dtypes.q, after.out.shape, before.offset);
    Array& lse = result(f32, after.lse.shape);
    with_scratch(describe::decode_attention(q, k_cache, v_cache, lengths, options, true),
                 [&](const Context& context) {
                   decode_attention(context, q, k_cache, v_cache, lengths, out, options, View(lse));
                 });
    expect(out, after.out, error_in(dtypes.q), "out");
    expect(lse, after.lse, kArithmeticError, "lse");
    expect(k_cache, as_cached(after.k_cache, dtypes.cache), 0, "k_cache");
    expect(v_cache, as_cached(after.v_cache, dtypes.cache), 0, "v_cache");
  }
};

TEST_P(DecodeRoutes, EveryKernel) {
  for (const int dim : {64, 128, 256}) {
    for (const int group : {3, 16, 30}) {
      check({.lengths = {37}, .group = group, .dim = dim}, kKernels);
      check({.lengths = {20}, .group = group, .dim = dim, .rotates = false, .adjusted = true},
            kOnTensorCores);
      check({.lengths = {90},
             .group = group,
             .dim = dim,
             .rotates = false,
             .capacity = kLargeCapacity,
             .page_size = 16},
            kOnTensorCores);
    }
  }
}

TEST_P(DecodeRoutes, PaddedHeadSizes) {
  for (const int dim : {5, 16, 80, 130, 192})
    check({.lengths = {20, 3}, .group = 2, .dim = dim, .appends = dim != 80, .rotates = dim != 16});
}

TEST_P(DecodeRoutes, SeveralTokensAndChunks) {
  check({.lengths = {30, -1, 0}, .group = 7, .dim = 32, .tokens = 5});
  check({.lengths = {40, 3}, .group = 1, .kv_heads = 2, .dim = 32, .tokens = 16, .appends = false});
}

TEST_P(DecodeRoutes, RowsThatTakeSeveralBlocks) {
  for (const int length : {100, 250, 500, 1023}) check({.lengths = {length}, .dim = 32});
  check({.lengths = {63, 126}, .dim = 32, .tokens = 3});  // the new tokens span two blocks
  check({.lengths = {200, 0, -1}, .group = 35, .dim = 128, .appends = false}, {{f16, f16}});
}

TEST_P(DecodeRoutes, ManyShortRows) {
  std::vector<int> lengths(150);
  for (int& length : lengths) length = draw_.below(20) - 1;
  lengths[7] = 170;
  check({.lengths = lengths, .group = 1, .dim = 16}, {{bf16, bf16}});
}

TEST_P(DecodeRoutes, RaggedRowsThatAreSplitByTheirLengths) {
  const std::vector<int> lengths = {700, -1, 5, 0, 130};
  check({.lengths = lengths, .dim = 32, .capacity = kLargeCapacity, .page_size = 16}, kKernels);
  check({.lengths = {300, 9},
         .group = 20,
         .dim = 20,
         .tokens = 2,
         .capacity = kLargeCapacity,
         .page_size = 5});
  check({.lengths = {900}, .dim = 8, .appends = false, .capacity = kLargeCapacity}, {{f16, f16}});
}

TEST_P(DecodeRoutes, MoreRowsThanBlocks) {
  std::vector<int> lengths(300);
  for (int& length : lengths) length = draw_.below(12) - 4;
  lengths[100] = 400;
  check(
      {.lengths = lengths, .group = 1, .kv_heads = 2, .dim = 8, .capacity = 8192, .page_size = 16},
      {{bf16, bf16}});
}

TEST_P(DecodeRoutes, PagesAndBeams) {
  for (const int page_size : {1, 7, 32})
    check({.lengths = {62, 5}, .kv_heads = 2, .dim = 48, .tokens = 3, .page_size = page_size});
  check({.lengths = {70, 70, 20}, .dim = 48, .beams = true});
}

TEST_P(DecodeRoutes, ArraysThatAreNotAligned) {
  for (const int dim : {64, 100, 256}) {
    for (const int offset : {1, 4}) check({.lengths = {45}, .dim = dim, .offset = offset});
  }
}

TEST_P(DecodeRoutes, BlocksWithScouts) {
  const std::initializer_list<DTypes> kernel = {{bf16, bf16}};
  check({.lengths = {511, 40}, .group = 1, .kv_heads = 34, .dim = 72}, kernel);
  check({.lengths = {1023}, .group = 2, .kv_heads = 34, .dim = 72, .page_size = 16}, kernel);
  check({.lengths = {900, -1, 3}, .dim = 128, .capacity = kLargeCapacity, .page_size = 16}, kernel);
}

TEST_P(DecodeRoutes, AMaskThatAllQueriesShare) {
  check({.lengths = {700, 9}, .group = 2, .kv_heads = 40, .dim = 16, .masked = true},
        {{bf16, bf16}});
  check({.lengths = {300}, .dim = 32, .capacity = kLargeCapacity, .page_size = 16, .masked = true});
}

TEST_P(DecodeRoutes, EveryTermOfTheScore) {
  check({.lengths = {150, 9}, .dim = 32, .tokens = 3, .window = 100, .adjusted = true}, kKernels);
  check({.lengths = {300},
         .group = 2,
         .dim = 32,
         .capacity = kLargeCapacity,
         .page_size = 16,
         .adjusted = true});
}

class PaddleRoutes : public DecodeFamily {
 protected:
  /// With extras, the call has a mask, takes int32 and gives int8.
  void check(const DecodeCase& given, DType dtype, bool with_extras = false) {
    ReferenceStep step(given, draw_);
    SCOPED_TRACE(message(dtype, " cache ", step.k_cache.shape, with_extras ? " with extras" : ""));
    arrays_.clear();
    if (with_extras) step.bias = draw_.array({step.batch, 1, step.heads, step.capacity});
    HostArray x = packed_tokens(step);
    const HostArray bias = draw_.array({x.shape[1]});
    for (std::size_t i = 0; i < x.values.size(); ++i)
      x.values[i] = (x.values[i] - bias.values[i % x.shape[1]]) * (with_extras ? 4 : 1);
    PaddleOptions options = options_for(step);
    options.bias = place(dtype, bias);
    if (with_extras) add_extras(options, step, dtype);

    const View packed = place(with_extras ? i32 : dtype, x);
    Array& cache_kv = place(dtype, both_caches(step, dtype));
    Array& out =
        result(with_extras ? i8 : dtype, {step.batch, std::int64_t{step.heads} * step.dim});
    with_scratch(describe::masked_multihead_attention(packed, cache_kv, options),
                 [&](const Context& context) {
                   masked_multihead_attention(context, packed, cache_kv, out, options);
                 });

    step.run();
    const double factor = with_extras ? kOutFactor : 1;
    expect(out, mapped(step.out, [&](double value) { return factor * value; }),
           factor * error_in(dtype) + (with_extras ? 0.5 : 0), "out");
    expect(cache_kv, both_caches(step, dtype), 0, "cache_kv");
  }

 private:
  static constexpr double kOutFactor = 2 * 127 * 0.125;

  static HostArray packed_tokens(const ReferenceStep& step) {
    HostArray parts[] = {before_rotation(step, step.q), before_rotation(step, step.k), step.v};
    HostArray x({step.batch, std::int64_t{step.heads + 2 * step.kv_heads} * step.dim}, 0);
    auto next = x.values.begin();
    for (int row = 0; row < step.batch; ++row) {
      for (HostArray& part : parts)
        next = std::copy_n(&part(row, 0, 0, 0), part.shape[2] * step.dim, next);
    }
    return x;
  }

  static HostArray both_caches(const ReferenceStep& step, DType dtype) {
    const std::int64_t pack = 16 / itemsize(dtype);
    const std::int64_t head = std::int64_t{step.capacity} * step.dim;
    const std::int64_t half = element_count(step.k_cache.shape);
    HostArray cache({2, step.batch, step.kv_heads, step.capacity, step.dim}, 0);
    for (std::int64_t i = 0; i < half; ++i) {
      const std::int64_t slot = i % head / step.dim;
      const std::int64_t channel = i % step.dim;
      const std::int64_t within = (channel / pack * step.capacity + slot) * pack + channel % pack;
      cache.values[i / head * head + within] = step.k_cache.values[i];
      cache.values[half + i] = step.v_cache.values[i];
    }
    return cache;
  }

  PaddleOptions options_for(const ReferenceStep& step) {
    HostArray angles({2, step.batch, step.dim}, 0);
    for (int row = 0; row < step.batch; ++row)
      std::fill_n(&angles(step.slot_of(row, 0) & 1, row, 0), step.dim, 1);
    PaddleOptions options{.sequence_lengths = place_lengths(step),
                          .rotary_tensor = place(f32, angles),
                          .rotary_emb_dims = 1,
                          .use_neox_rotary_style = true};
    if (step.beams) {
      // All rows are beams of one sequence, and only row 0 reads row 0.
      HostArray offsets = step.table;
      offsets.shape = {1, step.batch, step.capacity};
      options.beam_cache_offset = place(i32, offsets);
    }
    return options;
  }

  void add_extras(PaddleOptions& options, const ReferenceStep& step, DType dtype) {
    HostArray mask = step.bias;
    mask.shape = {step.batch, step.heads, 1, step.capacity};
    options.src_mask = place(dtype, mask);
    options.qkv_out_scale = place(f32, HostArray(options.bias.value().shape, 0.25));
    options.compute_dtype = dtype;
    options.out_shift = place(dtype, HostArray({step.heads, step.dim}, 0));
    options.out_smooth = place(dtype, HostArray({step.heads, step.dim}, 2));
    options.out_scale = 0.125;
  }
};

TEST_P(PaddleRoutes, InterleavedKeys) {
  for (const DType dtype : {f16, bf16, f32}) {
    for (const int dim : {16, 80, 192})
      check({.lengths = {70, -1}, .group = 2, .kv_heads = 2, .dim = dim}, dtype);
  }
}

TEST_P(PaddleRoutes, BeamsAndQuantisation) {
  for (const DType dtype : {f16, f32})
    check({.lengths = {40, 40, 40}, .dim = 32, .beams = true}, dtype, true);
}

TEST_P(PaddleRoutes, ARowThatIsSplitByItsLength) {
  for (const bool with_extras : {false, true})
    check({.lengths = {500}, .group = 2, .dim = 16, .capacity = kLargeCapacity}, bf16, with_extras);
}

using MergeRoutes = DecodeFamily;

TEST_P(MergeRoutes, PartsOfWhichOneIsEmpty) {
  constexpr int kParts = 5;
  constexpr int kQueries = 7;
  constexpr int kDim = 45;
  HostArray outs = draw_.array({kParts, kQueries, kDim});
  HostArray lses = draw_.array({kParts, kQueries});
  std::fill_n(&outs(0, 0, 0), kQueries * kDim, std::numeric_limits<double>::quiet_NaN());
  std::fill_n(&lses(0, 0), kQueries, kNoScore);
  HostArray merged({kQueries, kDim}, 0);
  HostArray logs({kQueries}, 0);
  for (int query = 0; query < kQueries; ++query) {
    double total = 0;
    for (int part = 1; part < kParts; ++part) total += std::exp(lses(part, query));
    logs(query) = std::log(total);
    for (int part = 1; part < kParts; ++part) {
      for (int channel = 0; channel < kDim; ++channel)
        merged(query, channel) += std::exp(lses(part, query)) / total * outs(part, query, channel);
    }
  }
  for (const DType dtype : {f16, bf16, f32}) {
    const View parts = place(dtype, outs);
    const View part_lses = place(f32, lses);
    Array& out = result(dtype, merged.shape);
    Array& lse = result(f32, logs.shape);
    with_scratch(describe::merge_attention(parts, part_lses), [&](const Context& context) {
      merge_attention(context, parts, part_lses, out, lse);
    });
    expect(out, merged, error_in(dtype), "out");
    expect(lse, logs, kArithmeticError, "lse");
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, DecodeRoutes, each_device(), device_name);
INSTANTIATE_TEST_SUITE_P(Devices, PaddleRoutes, each_device(), device_name);
INSTANTIATE_TEST_SUITE_P(Devices, MergeRoutes, each_device(), device_name);

}  // namespace
}  // namespace warpfuse::testing
