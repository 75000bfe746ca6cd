// The Matmul operators, declared for the bindings. matmul_backward is several, because each of its
// gradients may be a new result or an array of the caller's.
#include "matmul/operators.hpp"

#include "core/checks.hpp"
#include "matmul/results.hpp"
#include "matmul/summed_matmul.hpp"

namespace warpfuse::matmul_family {
namespace {

using enum OptionType;
using Role = InputSpec::Role;

constexpr Checks kMatmul("matmul");
constexpr Checks kBackward("matmul_backward");

Precision precision_named(const Checks& checks, std::string_view name) {
  return checks.choice<Precision>("precision", name,
                                  {{"exact", Precision::exact}, {"tf32", Precision::tf32}});
}

MatmulOptions matmul_options(const Checks& checks, const Call& call) {
  return {call.option<scalar>(0), call.option<scalar>(1),
          precision_named(checks, call.option<text>(2))};
}

Description describe_matmul(const Call& call) {
  const MatmulOptions options = matmul_options(kMatmul, call);
  if (!call.out_given && (options.beta.re != 0 || options.beta.im != 0)) {
    kMatmul.fail("beta is not 0, but there is no out for it to scale; expected out, or beta=0");
  }
  return call.needs_scratch_bound ? describe::matmul(call.input(0), call.input(1), {}, options)
                                  : matmul_results(call.input(0), call.input(1), options);
}

Description describe_outer(const Call& call) {
  return call.needs_scratch_bound ? describe::outer(call.input(0), call.input(1))
                                  : outer_results(call.input(0), call.input(1));
}

SummedOptions summed_options(const Call& call) {
  return {call.option<flag>(0),   call.option<flag>(1),
          call.option<flag>(2),   call.option<flag>(3),
          call.option<scalar>(5), precision_named(kMatmul, call.option<text>(6))};
}

Description describe_summed(const Call& call) {
  const auto describer = call.needs_scratch_bound ? describe_summed_matmul : summed_matmul_results;
  return describer(call.input(0), call.input(1), call.option<shape>(4).value_or(Shape{}),
                   summed_options(call));
}

MatmulBackwardOptions backward_options(const Call& call) {
  return {.accumulate = call.options.size() > 1 && call.option<flag>(1),
          .precision = precision_named(kBackward, call.option<text>(0))};
}

/// Gives a new gradient of input `Operand`.
template <int Operand>
Operator backward(std::string_view name) {
  return {name,
          {{"a"}, {"b"}, {"grad"}},
          {{"precision", text}},
          1,
          [](const Call& c) {
            const MatmulBackwardOptions options = backward_options(c);
            const Description both =
                c.needs_scratch_bound
                    ? describe::matmul_backward(c.input(0), c.input(1), c.input(2), {}, {}, options)
                    : matmul_backward_results(c.input(0), c.input(1), c.input(2));
            return Description{{both.results[Operand]}, both.scratch_bytes};
          },
          [](const Context& context, const Call& c) {
            std::array<std::optional<View>, 2> gradients;
            gradients[Operand] = c.results[0];
            matmul_backward(context, c.input(0), c.input(1), c.input(2), gradients[0], gradients[1],
                            backward_options(c));
          },
          /*more_results=*/false,
          "matmul_backward"};
}

/// Writes to the caller's gradients, which are the last inputs.
template <bool ForA, bool ForB>
Operator backward_into(std::string_view name) {
  static constexpr auto kGradA = [](const Call& c) { return ForA ? c.inputs[3] : std::nullopt; };
  static constexpr auto kGradB = [](const Call& c) {
    return ForB ? c.inputs[ForA ? 4 : 3] : std::nullopt;
  };
  std::vector<InputSpec> inputs{{"a"}, {"b"}, {"grad"}};
  if (ForA) inputs.push_back({"grad_a", Role::updated});
  if (ForB) inputs.push_back({"grad_b", Role::updated});
  return {name,
          inputs,
          {{"precision", text}, {"accumulate", flag}},
          0,
          [](const Call& c) {
            const Description both = describe::matmul_backward(
                c.input(0), c.input(1), c.input(2), kGradA(c), kGradB(c), backward_options(c));
            return Description{{}, both.scratch_bytes};
          },
          [](const Context& context, const Call& c) {
            matmul_backward(context, c.input(0), c.input(1), c.input(2), kGradA(c), kGradB(c),
                            backward_options(c));
          },
          /*more_results=*/false,
          "matmul_backward"};
}

}  // namespace

std::span<const Operator> operators() {
  static const std::vector<Operator> declared{
      {"matmul",
       {{"a"}, {"b"}},
       {{"alpha", scalar}, {"beta", scalar}, {"precision", text}},
       1,
       describe_matmul,
       [](const Context& context, const Call& c) {
         matmul(context, c.input(0), c.input(1), c.results[0], matmul_options(kMatmul, c));
       }},

      {"outer",
       {{"x"}, {"y"}},
       {},
       1,
       describe_outer,
       [](const Context& context, const Call& c) {
         outer(context, c.input(0), c.input(1), c.results[0]);
       }},

      {"summed_matmul",
       {{"a"}, {"b"}},
       {{"transpose_a", flag},
        {"conjugate_a", flag},
        {"transpose_b", flag},
        {"conjugate_b", flag},
        {"shape", shape},
        {"alpha", scalar},
        {"precision", text}},
       1,
       describe_summed,
       [](const Context& context, const Call& c) {
         summed_matmul(context, c.input(0), c.input(1), c.results[0], summed_options(c));
       },
       /*more_results=*/false,
       "matmul"},

      backward<0>("matmul_backward_a"),
      backward<1>("matmul_backward_b"),
      backward_into<true, false>("matmul_backward_into_a"),
      backward_into<false, true>("matmul_backward_into_b"),
      backward_into<true, true>("matmul_backward_into_both"),
  };
  return declared;
}

MatmulPlan plan_of(const Call& call) {
  return matmul_plan(call.input(0), call.input(1), call.optional_result(0),
                     matmul_options(Checks("matmul_plan"), call));
}

}  // namespace warpfuse::matmul_family
