// The Decode operators, declared for the bindings. Appending is an operator of its own, because a
// framework must know beforehand whether the caches are written.
#include "decode/operators.hpp"

#include "core/checks.hpp"
#include "warpfuse/decode.hpp"
#include "warpfuse/paddle.hpp"

namespace warpfuse::decode {
namespace {

using enum OptionType;
using Role = InputSpec::Role;

/// A call's arguments, taken in the order of their declaration.
class InOrder {
 public:
  InOrder(const Call& call, int first_input) : call_(call), input_(first_input) {}

  const std::optional<View>& input() { return call_.inputs[input_++]; }
  template <OptionType Type>
  const auto& option() {
    return call_.option<Type>(option_++);
  }

  /// An argument that is both an input and an option.
  template <OptionType Type>
  auto array_or() {
    const auto& array = input();
    const auto number = option<Type>();
    using Either = std::variant<std::remove_const_t<decltype(number)>, View>;
    return array ? Either(*array) : Either(number);
  }

 private:
  const Call& call_;
  int input_;
  int option_ = 0;
};

std::optional<Rotary> rotary_of(InOrder& next) {
  constexpr Checks kChecks("decode_attention");
  const auto& cos = next.input();
  const auto& sin = next.input();
  const auto style = kChecks.choice<RotaryStyle>(
      "rotary_style", next.option<text>(),
      {{"halves", RotaryStyle::halves}, {"interleaved", RotaryStyle::interleaved}});
  if (!cos && !sin) return std::nullopt;
  if (!cos || !sin) kChecks.fail("rotary lacks ", cos ? "sin" : "cos", "; expected (cos, sin)");
  return Rotary{*cos, *sin, style};
}

DecodeOptions decode_options(const Call& call) {
  InOrder next(call, 4);
  return {.k = next.input(),
          .v = next.input(),
          .scale = next.option<optional_real>(),
          .rotary = rotary_of(next),
          .mask = next.input(),
          .bias = next.input(),
          .page_table = next.input(),
          .beam_table = next.input(),
          .window = next.option<axis>(),
          .softcap = next.option<optional_real>(),
          .alibi_slopes = next.input(),
          .sinks = next.input(),
          .k_scale = next.array_or<real>(),
          .v_scale = next.array_or<real>(),
          .position_offset = next.array_or<integer>()};
}

Description describe_decode(const Call& c) {
  const bool with_lse = c.option<flag>(c.options.size() - 1);
  return describe::decode_attention(c.input(0), c.input(1), c.input(2), c.input(3),
                                    decode_options(c), with_lse);
}

void run_decode(const Context& context, const Call& c) {
  decode_attention(context, c.input(0), c.input(1), c.input(2), c.input(3), c.results[0],
                   decode_options(c), c.optional_result(1));
}

/// If the caches are only read, k and v must be absent.
Operator decode_operator(std::string_view name, Role caches, Description (*describe)(const Call&),
                         void (*run)(const Context&, const Call&)) {
  const Role tokens = caches == Role::updated ? Role::required : Role::optional;
  return {name,
          {{"q"},
           {"k_cache", caches},
           {"v_cache", caches},
           {"lengths"},
           {"k", tokens},
           {"v", tokens},
           {"cos", Role::optional},
           {"sin", Role::optional},
           {"mask", Role::optional},
           {"bias", Role::optional},
           {"page_table", Role::optional},
           {"beam_table", Role::optional},
           {"alibi_slopes", Role::optional},
           {"sinks", Role::optional},
           {"k_scale", Role::optional},
           {"v_scale", Role::optional},
           {"position_offset", Role::optional}},
          {{"scale", optional_real},
           {"rotary_style", text},
           {"window", axis},
           {"softcap", optional_real},
           {"k_scale", real},
           {"v_scale", real},
           {"position_offset", integer},
           {"return_lse", flag}},
          1,
          describe,
          run,
          /*more_results=*/true,
          /*public_name=*/"decode_attention"};
}

const Call& without_new_tokens(const Call& call) {
  if (call.inputs[4] || call.inputs[5]) {
    Checks("decode_attention").fail("k or v is given; expected decode_attention_append for that");
  }
  return call;
}

constexpr Checks kPaddleChecks("masked_multihead_attention");

std::optional<DType> compute_dtype_named(std::string_view name) {
  return kPaddleChecks.choice<std::optional<DType>>("compute_dtype", name,
                                                    {{"default", std::nullopt},
                                                     {"fp16", DType::f16},
                                                     {"bf16", DType::bf16},
                                                     {"fp32", DType::f32}});
}

KeyLayout key_layout_named(std::string_view name) {
  return kPaddleChecks.choice<KeyLayout>(
      "key_layout", name, {{"paddle", KeyLayout::paddle}, {"plain", KeyLayout::plain}});
}

PaddleOptions paddle_options(const Call& call) {
  InOrder next(call, 2);
  return {.bias = next.input(),
          .src_mask = next.input(),
          .sequence_lengths = next.input(),
          .rotary_tensor = next.input(),
          .beam_cache_offset = next.input(),
          .qkv_out_scale = next.input(),
          .out_shift = next.input(),
          .out_smooth = next.input(),
          .rotary_emb_dims = next.option<integer>(),
          .use_neox_rotary_style = next.option<flag>(),
          .compute_dtype = compute_dtype_named(next.option<text>()),
          .out_scale = next.option<real>(),
          .quant_round_type = next.option<integer>(),
          .quant_max_bound = next.option<real>(),
          .quant_min_bound = next.option<real>(),
          .key_layout = key_layout_named(next.option<text>())};
}

}  // namespace

std::span<const Operator> operators() {
  static const std::vector<Operator> declared{
      decode_operator(
          "decode_attention", Role::required,
          [](const Call& c) { return describe_decode(without_new_tokens(c)); },
          [](const Context& context, const Call& c) {
            run_decode(context, without_new_tokens(c));
          }),
      decode_operator("decode_attention_append", Role::updated, describe_decode, run_decode),

      {"merge_attention",
       {{"outs"}, {"lses"}},
       {},
       2,
       [](const Call& c) { return describe::merge_attention(c.input(0), c.input(1)); },
       [](const Context& context, const Call& c) {
         merge_attention(context, c.input(0), c.input(1), c.results[0], c.results[1]);
       }},

      {"masked_multihead_attention",
       {{"x"},
        {"cache_kv", Role::updated},
        {"bias", Role::optional},
        {"src_mask", Role::optional},
        {"sequence_lengths", Role::optional},
        {"rotary_tensor", Role::optional},
        {"beam_cache_offset", Role::optional},
        {"qkv_out_scale", Role::optional},
        {"out_shift", Role::optional},
        {"out_smooth", Role::optional}},
       {{"rotary_emb_dims", integer},
        {"use_neox_rotary_style", flag},
        {"compute_dtype", text},
        {"out_scale", real},
        {"quant_round_type", integer},
        {"quant_max_bound", real},
        {"quant_min_bound", real},
        {"key_layout", text}},
       1,
       [](const Call& c) {
         return describe::masked_multihead_attention(c.input(0), c.input(1), paddle_options(c));
       },
       [](const Context& context, const Call& c) {
         masked_multihead_attention(context, c.input(0), c.input(1), c.results[0],
                                    paddle_options(c));
       }},
  };
  return declared;
}

}  // namespace warpfuse::decode
