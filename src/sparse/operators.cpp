// The Sparse operators, declared for the bindings. A pattern is two neighbouring inputs and the
// first options. Its survey is None, () for the one that knows nothing, or the words of Findings.
#include "sparse/operators.hpp"

#include "sparse/faults.hpp"
#include "sparse/results.hpp"
#include "sparse/survey.hpp"

namespace warpfuse::sparse_family {
namespace {

using enum OptionType;
using Role = InputSpec::Role;

constexpr Checks kPlan("sparse.plan");
constexpr Checks kMatmul("sparse.matmul");
constexpr Checks kSddmm("sparse.sddmm");
constexpr Checks kToDense("sparse.todense");
constexpr Checks kFromDense("sparse.fromdense");
constexpr Checks kToCoo("sparse.tocoo");
constexpr Checks kToCsr("sparse.tocsr");
constexpr std::string_view kEitherConstructor = "sparse.csr/coo";

Format format_of(const Checks& checks, const Call& call) {
  return checks.choice<Format>("format", call.option<text>(0),
                               {{"csr", Format::csr}, {"coo", Format::coo}});
}

/// `rows` numbers the first of the two inputs.
Pattern unsurveyed(const Checks& checks, const Call& call, int rows, Format format,
                   const std::optional<Shape>& sizes) {
  if (!sizes) checks.fail<TypeError>("shape is None; expected (rows, columns)");
  if (sizes->size() != 2) checks.fail("shape is ", *sizes, "; expected (rows, columns)");
  return {format, call.input(rows), call.input(rows + 1), (*sizes)[0], (*sizes)[1], std::nullopt};
}

Pattern pattern_of(const Checks& checks, const Call& call, int rows) {
  Pattern pattern = unsurveyed(checks, call, rows, format_of(checks, call), call.option<shape>(1));
  if (const std::optional<Shape>& given = call.option<shape>(2)) {
    const Shape& words = *given;
    if (words.size() == Findings::kWords) {
      pattern.survey = survey_from(
          {words[0], words[1], words[2], words[3], words[4], words[5], words[6], words[7]},
          pattern);
    } else if (words.empty()) {
      pattern.survey.emplace();
    } else {
      checks.fail("survey is ", words, "; expected None, () or ", Findings::kWords, " numbers");
    }
  }
  return pattern;
}

Pattern pattern_to_survey(const Call& call) {
  const Format format = format_of(Checks(kEitherConstructor), call);
  return unsurveyed(constructor_checks(format), call, 0, format, call.option<shape>(1));
}

Pattern pattern_to_expand(const Call& call) {
  return unsurveyed(kToCoo, call, 0, Format::csr, call.option<shape>(0));
}

sparse::MatmulOptions matmul_options(const Call& call) {
  const bool transpose = call.option<flag>(3);
  const bool x_first = call.option<flag>(6);
  return {call.inputs[transpose != x_first ? 5 : 4], transpose, call.option<flag>(4),
          call.option<flag>(5), x_first};
}

Description describe_matmul(const Call& call) {
  const Pattern pattern = pattern_of(kMatmul, call, 2);
  const sparse::MatmulOptions options = matmul_options(call);
  return call.needs_scratch_bound
             ? sparse::describe::matmul(pattern, call.input(0), call.input(1), {}, options)
             : matmul_results(pattern, call.input(0), call.input(1), options);
}

sparse::SddmmOptions sddmm_options(const Call& call) {
  return {call.option<flag>(3), call.option<flag>(4), call.option<shape>(5)};
}

Description describe_sddmm(const Call& call) {
  const auto describer = call.needs_scratch_bound ? sparse::describe::sddmm : sddmm_results;
  return describer(pattern_of(kSddmm, call, 2), call.input(0), call.input(1), sddmm_options(call));
}

sparse::FromDenseOptions from_dense_options(const Call& call) {
  return {format_of(kFromDense, call), call.option<integer>(1),
          call.option<dtype>(2).value_or(DType::i32)};
}

std::vector<OptionSpec> after_pattern(std::initializer_list<OptionSpec> own) {
  std::vector<OptionSpec> options{{"format", text}, {"shape", shape}, {"survey", shape}};
  for (const OptionSpec& option : own) options.push_back(option);
  return options;
}

/// Plans that a call does not use ride along, for its gradients.
std::vector<InputSpec> factors_and_plans(std::string_view first, std::string_view second) {
  return {{first},
          {second},
          {"rows"},
          {"columns"},
          {"plan", Role::optional},
          {"transposed_plan", Role::optional}};
}

/// `to_dense`, or its transpose.
template <auto Describe, auto Results, auto Run>
Operator with_count(std::string_view name, std::string_view input) {
  return {name,
          {{input}, {"rows"}, {"columns"}, {"count", Role::optional}},
          after_pattern({}),
          1,
          [](const Call& c) {
            const auto describer = c.needs_scratch_bound ? Describe : Results;
            return describer(pattern_of(kToDense, c, 1), c.input(0), c.inputs[3]);
          },
          [](const Context& context, const Call& c) {
            Run(context, pattern_of(kToDense, c, 1), c.input(0), c.results[0], c.inputs[3]);
          },
          /*more_results=*/false,
          "sparse.todense"};
}

}  // namespace

std::span<const Operator> operators() {
  static const std::vector<Operator> declared{
      {"sparse_matmul", factors_and_plans("data", "x"),
       after_pattern({{"transpose", flag},
                      {"conjugate_data", flag},
                      {"conjugate_x", flag},
                      {"x_first", flag}}),
       1, describe_matmul,
       [](const Context& context, const Call& c) {
         sparse::matmul(context, pattern_of(kMatmul, c, 2), c.input(0), c.input(1), c.results[0],
                        matmul_options(c));
       },
       /*more_results=*/false, "sparse.matmul"},

      {"sparse_sddmm", factors_and_plans("u", "v"),
       after_pattern({{"conjugate_u", flag}, {"conjugate_v", flag}, {"batch", shape}}), 1,
       describe_sddmm,
       [](const Context& context, const Call& c) {
         sparse::sddmm(context, pattern_of(kSddmm, c, 2), c.input(0), c.input(1), c.results[0],
                       sddmm_options(c));
       },
       /*more_results=*/false, "sparse.sddmm"},

      {"sparse_survey",
       {{"rows"}, {"columns"}, {"data", Role::optional}},
       {{"format", text}, {"shape", shape}, {"padded", flag}},
       1,
       [](const Call& c) {
         return describe_inspect(pattern_to_survey(c), c.inputs[2], c.option<flag>(2));
       },
       [](const Context& context, const Call& c) {
         inspect(context, pattern_to_survey(c), c.inputs[2], c.option<flag>(2), c.results[0]);
       },
       /*more_results=*/false,
       kEitherConstructor},

      {"sparse_plan",
       {{"rows"}, {"columns"}},
       after_pattern({{"transpose", flag}}),
       1,
       [](const Call& c) {
         return sparse::describe::plan(pattern_of(kPlan, c, 0), c.option<flag>(3));
       },
       [](const Context& context, const Call& c) {
         sparse::plan(context, pattern_of(kPlan, c, 0), c.option<flag>(3), c.results[0]);
       },
       /*more_results=*/false,
       "sparse.plan"},

      with_count<sparse::describe::to_dense, to_dense_results, sparse::to_dense>("sparse_todense",
                                                                                 "data"),
      with_count<sparse::describe::pick, pick_results, sparse::pick>("sparse_pick", "dense"),

      {"sparse_fromdense",
       {{"x"}},
       {{"format", text}, {"nnz", integer}, {"index_dtype", dtype}},
       4,
       [](const Call& c) {
         const auto describer =
             c.needs_scratch_bound ? sparse::describe::from_dense : from_dense_results;
         return describer(c.input(0), from_dense_options(c));
       },
       [](const Context& context, const Call& c) {
         sparse::from_dense(context, c.input(0), c.results[0], c.results[1], c.results[2],
                            c.results[3], from_dense_options(c));
       },
       /*more_results=*/false,
       "sparse.fromdense"},

      {"sparse_rows",
       {{"rows"}, {"columns"}},
       {{"shape", shape}},
       1,
       [](const Call& c) {
         const auto describer =
             c.needs_scratch_bound ? sparse::describe::expand_rows : expand_rows_results;
         return describer(pattern_to_expand(c));
       },
       [](const Context& context, const Call& c) {
         sparse::expand_rows(context, pattern_to_expand(c), c.results[0]);
       },
       /*more_results=*/false,
       "sparse.tocoo"},

      {"sparse_compress",
       {{"rows"}, {"columns"}},
       after_pattern({{"transpose", flag}}),
       3,
       [](const Call& c) {
         const auto describer =
             c.needs_scratch_bound ? sparse::describe::compress : compress_results;
         return describer(pattern_of(kToCsr, c, 0), c.option<flag>(3));
       },
       [](const Context& context, const Call& c) {
         sparse::compress(context, pattern_of(kToCsr, c, 0), c.option<flag>(3), c.results[0],
                          c.results[1], c.results[2]);
       },
       /*more_results=*/false,
       "sparse.tocsr"},
  };
  return declared;
}

}  // namespace warpfuse::sparse_family
