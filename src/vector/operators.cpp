// The Vector operators, declared for the bindings.
#include "vector/operators.hpp"

#include "vector/gradient_operators.hpp"
#include "warpfuse/vector.hpp"

namespace warpfuse::vector {
namespace {

using enum OptionType;
using Role = InputSpec::Role;

std::vector<OptionSpec> sum_option_specs() {
  return {{"axis", axes}, {"dtype", dtype}, {"keepdims", flag}};
}

SumOptions sum_options(const Call& call) {
  return {call.option<axes>(0), call.option<dtype>(1), call.option<flag>(2)};
}

std::vector<OptionSpec> peak_option_specs() { return {{"axis", axes}, {"keepdims", flag}}; }

PeakOptions peak_options(const Call& call) { return {call.option<axes>(0), call.option<flag>(1)}; }

ScanOptions scan_options(const Call& call) { return {call.option<axis>(0), call.option<dtype>(1)}; }

ClusterOptions cluster_options(const Call& call) {
  return {call.option<real>(0), call.option<integer>(1), call.option<axis>(2)};
}

template <auto Describe, auto Run>
Operator product_sum(std::string_view name) {
  return {name,
          {{"x"}, {"y"}},
          sum_option_specs(),
          1,
          [](const Call& c) { return Describe(c.input(0), c.input(1), sum_options(c)); },
          [](const Context& context, const Call& c) {
            Run(context, c.input(0), c.input(1), c.results[0], sum_options(c));
          }};
}

template <auto Describe, auto Run>
Operator peak(std::string_view name) {
  return {name,
          {{"x"}},
          peak_option_specs(),
          1,
          [](const Call& c) { return Describe(c.input(0), peak_options(c)); },
          [](const Context& context, const Call& c) {
            Run(context, c.input(0), c.results[0], peak_options(c));
          }};
}

template <auto Describe, auto Run>
Operator located_peak(std::string_view name) {
  return {name,
          {{"x"}},
          peak_option_specs(),
          2,
          [](const Call& c) { return Describe(c.input(0), peak_options(c)); },
          [](const Context& context, const Call& c) {
            Run(context, c.input(0), c.results[0], c.results[1], peak_options(c));
          }};
}

template <auto Describe, auto Run>
Operator scan(std::string_view name) {
  return {name,
          {{"x"}},
          {{"axis", axis}, {"dtype", dtype}},
          1,
          [](const Call& c) { return Describe(c.input(0), scan_options(c)); },
          [](const Context& context, const Call& c) {
            Run(context, c.input(0), c.results[0], scan_options(c));
          }};
}

template <auto Describe, auto Run>
Operator map(std::string_view name) {
  return {name,
          {{"x"}},
          {},
          1,
          [](const Call& c) { return Describe(c.input(0)); },
          [](const Context& context, const Call& c) { Run(context, c.input(0), c.results[0]); }};
}

ScatterOptions scatter_options(const Call& call) {
  return {call.option<integer>(0), call.option<integer>(1)};
}

}  // namespace

std::span<const Operator> operators() {
  static const std::vector<Operator> declared{
      {"sum",
       {{"x"}},
       sum_option_specs(),
       1,
       [](const Call& c) { return describe::sum(c.input(0), sum_options(c)); },
       [](const Context& context, const Call& c) {
         sum(context, c.input(0), c.results[0], sum_options(c));
       }},

      product_sum<describe::dot, dot>("dot"),
      product_sum<describe::inner, inner>("inner"),

      {"weighted_inner",
       {{"x"}, {"y"}, {"w", Role::optional}},
       sum_option_specs(),
       1,
       [](const Call& c) {
         return describe::weighted_inner(c.input(0), c.input(1), c.inputs[2], sum_options(c));
       },
       [](const Context& context, const Call& c) {
         weighted_inner(context, c.input(0), c.input(1), c.inputs[2], c.results[0], sum_options(c));
       }},

      peak<describe::min, min>("min"),
      peak<describe::max, max>("max"),
      located_peak<describe::min_loc, min_loc>("min_loc"),
      located_peak<describe::max_loc, max_loc>("max_loc"),
      located_peak<describe::abs_max_loc, abs_max_loc>("abs_max_loc"),

      scan<describe::cumsum, cumsum>("cumsum"),
      scan<describe::reverse_cumsum, reverse_cumsum>("reverse_cumsum"),

      map<describe::sign, sign>("sign"),
      map<describe::squared_norm, squared_norm>("squared_norm"),

      {"correlate",
       {{"x"}, {"y"}},
       {},
       1,
       [](const Call& c) { return describe::correlate(c.input(0), c.input(1)); },
       [](const Context& context, const Call& c) {
         correlate(context, c.input(0), c.input(1), c.results[0]);
       }},

      // The factor comes as an array or, failing that, as an option.
      {"multiply_and_add",
       {{"x", Role::updated}, {"y"}, {"factor", Role::optional}},
       {{"factor", scalar}},
       0,
       [](const Call& c) {
         return c.inputs[2]
                    ? describe::multiply_and_add(c.input(0), c.input(1), c.input(2))
                    : describe::multiply_and_add(c.input(0), c.input(1), c.option<scalar>(0));
       },
       [](const Context& context, const Call& c) {
         if (c.inputs[2]) return multiply_and_add(context, c.input(0), c.input(1), c.input(2));
         multiply_and_add(context, c.input(0), c.input(1), c.option<scalar>(0));
       }},

      {"take",
       {{"x"}, {"indices"}},
       {{"axis", axis}},
       1,
       [](const Call& c) { return describe::take(c.input(0), c.input(1), {c.option<axis>(0)}); },
       [](const Context& context, const Call& c) {
         take(context, c.input(0), c.input(1), c.results[0], {c.option<axis>(0)});
       }},

      {"take_along_axis",
       {{"x"}, {"indices"}},
       {{"axis", integer}},
       1,
       [](const Call& c) {
         return describe::take_along_axis(c.input(0), c.input(1), c.option<integer>(0));
       },
       [](const Context& context, const Call& c) {
         take_along_axis(context, c.input(0), c.input(1), c.results[0], c.option<integer>(0));
       }},

      {"scatter_add",
       {{"values"}, {"indices"}},
       {{"length", integer}, {"axis", integer}},
       1,
       [](const Call& c) {
         return describe::scatter_add(c.input(0), c.input(1), scatter_options(c));
       },
       [](const Context& context, const Call& c) {
         scatter_add(context, c.input(0), c.input(1), c.results[0], scatter_options(c));
       }},

      {"threshold_and_cluster",
       {{"x"}},
       {{"threshold", real}, {"window", integer}, {"axis", axis}},
       3,
       [](const Call& c) {
         return describe::threshold_and_cluster(c.input(0), cluster_options(c));
       },
       [](const Context& context, const Call& c) {
         threshold_and_cluster(context, c.input(0), c.results[0], c.results[1], c.results[2],
                               cluster_options(c));
       }},
  };
  return declared;
}

}  // namespace warpfuse::vector
