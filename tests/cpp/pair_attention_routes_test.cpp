// Pair-bias attention and its gradients, on shapes and layouts that reach every kernel.
#include "pair_attention_routes_fixture.hpp"

namespace warpfuse::testing::pair_reference {
namespace {

using enum DType;
using enum Layout;

const std::vector kAll{f16, bf16, f32, f64};
const std::vector kHalves{f16, bf16};
/// One for tensor cores, and one for the exact kernels.
const std::vector kEachRoute{bf16, f32};

/// Triangle attention's operands: a key mask for each outer row, and a bias that they share.
Case triangle(std::int64_t outer, std::int64_t heads, std::int64_t queries, std::int64_t keys,
              std::int64_t width = 32) {
  return {{outer, heads}, queries, keys, width, Form{"n11k"}, {{"1hqk"}}};
}

template <class Member, class Value>
Case with(Case changed, Member Case::*member, const Value& value) {
  changed.*member = value;
  return changed;
}

Case with_biases(const Case& base, const std::vector<Form>& biases) {
  return with(base, &Case::biases, biases);
}

Case with_factors(Case changed, Layout layout) {
  changed.q.layout = changed.k.layout = changed.v.layout = changed.grad.layout = layout;
  return changed;
}

/// One that has several tiles each way, and one that is tiny.
std::vector<Case> large_and_tiny() { return {triangle(4, 2, 70, 136), triangle(9, 2, 3, 5, 16)}; }

/// Sets each element to `f(row, column, value)`, where rows are counted through all matrices.
template <class F>
void transform(Tensor& tensor, const F& f) {
  for (std::int64_t i = 0; i < element_count(tensor.shape); ++i) {
    tensor.values[i] = f(i / tensor.columns(), i % tensor.columns(), tensor.values[i]);
  }
}

class PairAttentionRoutes : public Fixture {
 protected:
  void check_widths(std::initializer_list<std::int64_t> widths) {
    for (const std::int64_t width : widths) check(triangle(3, 2, 72, 88, width), kAll);
  }

  void check_factors(Layout layout) {
    for (const Case& base : large_and_tiny()) check(with_factors(base, layout), kEachRoute);
  }

  void check_results(Layout layout) {
    for (const Case& base : large_and_tiny()) check(with(base, &Case::results, layout), kEachRoute);
  }

  void check_biases(const std::vector<Form>& biases, const DTypes& dtypes = kEachRoute) {
    for (const Case& base : large_and_tiny()) check(with_biases(base, biases), dtypes);
  }

  void check_mask(const Form& mask, const std::function<void(Inputs&)>& edit = {}) {
    for (Case each : large_and_tiny()) {
      each.mask = mask;
      each.edit = edit;
      check(each, kEachRoute);
      check(with(each, &Case::empty_rows, EmptyRows::uniform), {f16, f64});
    }
  }

  /// Where rounding decides the weights, each row's must still add up to 1 in both directions.
  void check_consistency(const Case& given, const DTypes& dtypes) {
    for_each_dtype(given, dtypes, [&] {
      const Found found = run();
      expect_finite(found.out, "out");
      for (std::size_t i = 0; i < found.gradients.size(); ++i) {
        expect_finite(found.gradients[i], kGradientNames[i]);
      }
      const double error = 64 * rounding_of(f32) + 3 * rounding_of(inputs().dtype);
      expect_close(column_sums(found.gradients[2], 0), column_sums(inputs().grad, error), f64,
                   "the column sums of grad_v");
    });
  }

 private:
  static void expect_finite(const Tensor& tensor, std::string_view name) {
    const auto bad =
        std::ranges::find_if(tensor.values, [](double x) { return !std::isfinite(x); });
    if (bad == tensor.values.end()) return;
    ADD_FAILURE() << message(name, index_of(tensor.shape, bad - tensor.values.begin()), " is ",
                             *bad);
  }

  static Expected column_sums(const Tensor& tensor, double error) {
    const std::int64_t rows = element_count(tensor.shape) / tensor.columns();
    Expected sums({rows / tensor.rows(), tensor.columns()});
    for (std::int64_t row = 0; row < rows; ++row) {
      sums.add(row / tensor.rows() * tensor.columns(), 1, error,
               &tensor.values[row * tensor.columns()]);
    }
    return sums;
  }
};

TEST_P(PairAttentionRoutes, NoMaskOrBias) {
  check({{2, 2}, 64, 64, 32}, kAll);
  check({{}, 130, 200, 32}, kAll);
}

TEST_P(PairAttentionRoutes, BiasWithoutMask) {
  check(with(triangle(4, 2, 128, 128), &Case::mask, std::nullopt), kAll);
}

TEST_P(PairAttentionRoutes, MaskWithoutBias) { check_biases({}, kAll); }

TEST_P(PairAttentionRoutes, Widths1And5) { check_widths({1, 5}); }
TEST_P(PairAttentionRoutes, Widths8And16) { check_widths({8, 16}); }
TEST_P(PairAttentionRoutes, Widths24And32) { check_widths({24, 32}); }
TEST_P(PairAttentionRoutes, Widths48And64) { check_widths({48, 64}); }
TEST_P(PairAttentionRoutes, Width99) { check_widths({99}); }
TEST_P(PairAttentionRoutes, Width128) { check_widths({128}); }

TEST_P(PairAttentionRoutes, OneQueryOrKey) {
  check(triangle(4, 2, 1, 130), kAll);
  check(triangle(4, 2, 130, 1), kAll);
  check(triangle(4, 2, 1, 1), kAll);
}

TEST_P(PairAttentionRoutes, LengthsAroundATile) {
  check(triangle(4, 1, 63, 65), kAll);
  check(triangle(4, 1, 64, 63), kAll);
  check(triangle(4, 1, 65, 64), kAll);
}

TEST_P(PairAttentionRoutes, LengthsOfSeveralTiles) {
  check(triangle(4, 1, 130, 200), {f16, f32});
  check(triangle(4, 1, 200, 130), {bf16, f64});
}

TEST_P(PairAttentionRoutes, ManyKeys) {
  check(triangle(4, 1, 130, 400), kEachRoute);
  check(triangle(3, 1, 9, 3000, 16), {f16, f32});
}

TEST_P(PairAttentionRoutes, ManyQueries) {
  check(triangle(3, 1, 400, 200), kEachRoute);
  check(triangle(3, 1, 1500, 9, 16), {f16, f32});
}

TEST_P(PairAttentionRoutes, WideHeadsOverSeveralTiles) {
  check(triangle(3, 1, 130, 200, 64), kEachRoute);
  check(triangle(3, 1, 136, 200, 128), {f16});
}

TEST_P(PairAttentionRoutes, TinyMatrices) {
  check(triangle(700, 4, 1, 4, 16), kAll);
  for (const std::int64_t width : {1, 5, 8, 24, 99, 128}) check(triangle(37, 2, 4, 7, width), kAll);
  check(triangle(21, 3, 1, 64, 8), kEachRoute);
  check(triangle(21, 3, 13, 17, 8), kEachRoute);
}

TEST_P(PairAttentionRoutes, BiasSharedByFewRows) {
  for (const std::int64_t outer : {1, 2, 3, 7}) check(triangle(outer, 2, 72, 80), kEachRoute);
}

TEST_P(PairAttentionRoutes, BiasOfEachMatrix) { check_biases({{"nhqk"}}, kAll); }
TEST_P(PairAttentionRoutes, BiasSharedByHeads) { check_biases({{"n1qk"}}); }
TEST_P(PairAttentionRoutes, BiasSharedByAll) { check_biases({{"qk"}}); }
TEST_P(PairAttentionRoutes, BiasInF32) { check_biases({{"1hqk", dense, f32}}, {f16, bf16, f64}); }

TEST_P(PairAttentionRoutes, PermutedBias) {
  check_biases({{"1hqk", heads_last}});
  check_biases({{"1hqk", transposed}});
  check_biases({{"1hqk", transposed, f32}}, {f16});
}

TEST_P(PairAttentionRoutes, UnalignedBias) {
  check_biases({{"1hqk", unaligned}});
  check_biases({{"1hqk", unaligned, f32}}, {f16});
  check(with_biases(triangle(3, 2, 67, 67), {{"1hqk", dense, f32}}), kHalves);
}

TEST_P(PairAttentionRoutes, OtherLayoutsOfABias) {
  for (const Layout layout : {padded, reversed, negated}) check_biases({{"1hqk", layout}});
  check_biases({{"nhqk", expanded}});
}

TEST_P(PairAttentionRoutes, TwoPairBiases) {
  check_biases({{"1hqk"}, {"n1qk", dense, f32}}, {bf16, f64});
  check_biases({{"1hqk"}, {"1hqk"}}, {f16, f32});
}

TEST_P(PairAttentionRoutes, KeyBias) {
  check_biases({{"n11k"}});
  check_biases({{"nh1k", negated}, {"k", spaced, f32}});
}

TEST_P(PairAttentionRoutes, KeyBiasAndPairBias) {
  check_biases({{"n11k", dense, f32}, {"1hqk"}});
  check_biases({{"1hqk"}, {"n11k"}}, {f16, f64});
}

TEST_P(PairAttentionRoutes, BiasThatAllKeysShare) {
  check_biases({{"nhq1"}});
  check_biases({{"n111"}, {"1hqk"}});
}

TEST_P(PairAttentionRoutes, GradientsOfSomeBiases) {
  const Case base = with_biases(triangle(3, 2, 70, 72), {{"n11k"}, {"1hqk"}});
  for (const std::array wanted : {std::array{false, false}, {true, false}, {false, true}}) {
    check(with(base, &Case::wanted_biases, wanted), kEachRoute);
  }
}

TEST_P(PairAttentionRoutes, KeyMasks) {
  check_mask({"n11k"});
  check_mask({"nh1k", unaligned});
}

TEST_P(PairAttentionRoutes, QueryMask) { check_mask({"n1q1"}); }
TEST_P(PairAttentionRoutes, MaskOfWholeMatrices) { check_mask({"nh11"}); }
TEST_P(PairAttentionRoutes, FullMask) { check_mask({"nhqk"}); }
TEST_P(PairAttentionRoutes, TransposedMask) { check_mask({"n1qk", transposed}); }

TEST_P(PairAttentionRoutes, MaskInWholeWords) {
  for (const Layout layout : {dense, transposed}) {
    Case masked = with(triangle(3, 2, 80, 144), &Case::mask, Form{"n1qk", layout});
    masked.hidden_nan = true;
    check(masked, kHalves);
  }
}

TEST_P(PairAttentionRoutes, HiddenNanInATransposedBiasStaysHiddenPastTheLastQuery) {
  Case masked = with_biases(triangle(3, 2, 70, 72), {{"nhqk", transposed}});
  masked.mask = Form{"nhqk"};
  masked.hidden_nan = true;
  check(masked, kHalves);
}

TEST_P(PairAttentionRoutes, MaskInWholeWordsTooLargeToPrepare) {
  check(with(triangle(2, 130, 80, 80, 8), &Case::mask, Form{"nhqk"}), {bf16});
}

TEST_P(PairAttentionRoutes, CausalMask) {
  check_mask({"qk"}, [](Inputs& in) {
    if (in.mask) transform(*in.mask, [](auto row, auto key, double) { return key < row ? 1 : 0; });
  });
}

TEST_P(PairAttentionRoutes, MasksOfOtherDTypes) {
  // The negated ones hold -0.
  for (const Form& mask : {Form{"n11k", negated, bf16}, Form{"n11k", reversed, i64},
                           Form{"n1qk", negated, f32}, Form{"n11k", spaced, f64}}) {
    for (Case each : {triangle(4, 1, 20, 70), triangle(4, 1, 2, 5)}) {
      each.empty_rows = EmptyRows::uniform;
      check(with(each, &Case::mask, mask), kEachRoute);
    }
  }
}

TEST_P(PairAttentionRoutes, UniformRowsOfAnyWidthAndLayout) {
  for (const char* axes : {"n11k", "n1qk"}) {
    for (const auto& [width, layout] : {std::pair{5, dense}, {24, negated}, {128, transposed}}) {
      Case each = with_factors(triangle(4, 1, 37, 45, width), layout);
      each.mask = Form{axes};
      each.results = layout;
      check(with(each, &Case::empty_rows, EmptyRows::uniform), kEachRoute);
    }
  }
}

TEST_P(PairAttentionRoutes, UniformRowsOfLongMatrices) {
  for (const char* axes : {"n11k", "n1qk"}) {
    for (Case each : {triangle(3, 1, 600, 20, 8), triangle(3, 1, 20, 600, 8)}) {
      each.mask = Form{axes};
      check(with(each, &Case::empty_rows, EmptyRows::uniform), kEachRoute);
    }
  }
}

TEST_P(PairAttentionRoutes, MoreMatricesThanBlocks) { check(triangle(300, 4, 70, 24, 32), {bf16}); }

TEST_P(PairAttentionRoutes, MoreMatricesThanBlocksOverSeveralTiles) {
  check(triangle(201, 4, 70, 72, 8), {f16});
}

TEST_P(PairAttentionRoutes, MoreUnsharedBiasesThanBlocks) {
  check(with_biases(triangle(150, 4, 20, 72, 16), {{"nhqk"}}), {bf16});
}

TEST_P(PairAttentionRoutes, UnsharedBiasAtEachWidth) {
  for (const std::int64_t width : {24, 48, 128}) {
    check(with_biases(triangle(1, 2, 200, 136, width), {{"nhqk"}}), kHalves);
  }
}

TEST_P(PairAttentionRoutes, UnsharedBiasThatNeedsACopy) {
  check(with_biases(triangle(2, 2, 67, 131), {{"nhqk"}}), {bf16});
  for (const Layout layout : {heads_last, negated, reversed}) {
    Case each = with_biases(triangle(2, 2, 136, 72), {{"n11k"}, {"nhqk", layout}});
    each.hidden_nan = true;
    check(with(each, &Case::results, layout), {f16});
  }
}

TEST_P(PairAttentionRoutes, SharedBiasTooLargeToPrepare) {
  check(triangle(2, 260, 65, 65, 8), {bf16});
  check(with_biases(triangle(2, 260, 65, 65, 8), {{"1hqk", dense, f32}}), {f16});
}

TEST_P(PairAttentionRoutes, ScoresThatKeepRising) {
  Case rising = triangle(4, 1, 70, 330);
  for (const double slope : {0.1, 0.25, 4.0}) {
    rising.edit = [=](Inputs& inputs) {
      transform(inputs.biases[0], [=](std::int64_t /*row*/, std::int64_t key, double /*value*/) {
        return slope * static_cast<double>(key - key % 64);
      });
    };
    check(rising, kHalves);
  }
}

TEST_P(PairAttentionRoutes, BiasGradientInParts) {
  check(triangle(67, 1, 40, 72, 16), kAll);
  check(with(triangle(67, 1, 33, 35, 16), &Case::results, negated), kEachRoute);
}

TEST_P(PairAttentionRoutes, BiasGradientSummedWithTheQueries) {
  Case padded_rows = triangle(270, 3, 20, 70, 8);
  padded_rows.edit = [](Inputs& inputs) {
    transform(*inputs.mask, [](std::int64_t row, std::int64_t key, double kept) {
      return row % 3 == 0 && key >= 32 ? 0 : kept;
    });
  };
  check(padded_rows, {f32, f64});
  check(triangle(400, 2, 18, 36, 8), {f32});
  check(with_biases(triangle(200, 2, 20, 36, 8), {{"nhqk"}}), {f32});
}

TEST_P(PairAttentionRoutes, HeadsInsideTheSequence) { check_factors(heads_inside); }
TEST_P(PairAttentionRoutes, EndingNode) { check_factors(ending_node); }
TEST_P(PairAttentionRoutes, TransposedFactors) { check_factors(transposed); }
TEST_P(PairAttentionRoutes, UnalignedFactors) { check_factors(unaligned); }
TEST_P(PairAttentionRoutes, PaddedFactors) { check_factors(padded); }
TEST_P(PairAttentionRoutes, SpacedFactors) { check_factors(spaced); }
TEST_P(PairAttentionRoutes, ReversedFactors) { check_factors(reversed); }
TEST_P(PairAttentionRoutes, ExpandedFactors) { check_factors(expanded); }
TEST_P(PairAttentionRoutes, NegatedFactors) { check_factors(negated); }

TEST_P(PairAttentionRoutes, OneFactorInAnotherLayout) {
  for (const auto factor : {&Case::q, &Case::k, &Case::v, &Case::grad}) {
    for (const Layout layout : {negated, transposed}) {
      check(with(triangle(3, 1, 40, 72), factor, Form{.layout = layout}), kEachRoute);
    }
  }
}

TEST_P(PairAttentionRoutes, BroadcastFactors) {
  for (Case each : large_and_tiny()) {
    check(with(each, &Case::q, Form{"1hqd"}), kEachRoute);
    each.k = each.v = {"n1kd"};
    check(with(each, &Case::empty_rows, EmptyRows::uniform), kEachRoute);
  }
}

TEST_P(PairAttentionRoutes, PermutedResults) {
  for (const Layout layout : {heads_inside, transposed}) check_results(layout);
}

TEST_P(PairAttentionRoutes, ResultsWithGaps) {
  for (const Layout layout : {padded, spaced}) check_results(layout);
}

TEST_P(PairAttentionRoutes, OtherLayoutsOfResults) {
  for (const Layout layout : {unaligned, reversed, negated}) check_results(layout);
}

TEST_P(PairAttentionRoutes, BatchAxesThatDoNotFold) {
  for (const std::int64_t length : {4, 40}) {
    const Case base{{2, 3, 2, 2}, length, length + 2, 16, Form{"ab111k"}, {{"a1c1qk"}}};
    check(base, kEachRoute);
    check(with(with_factors(base, padded), &Case::results, padded), {f16, f64});
  }
}

TEST_P(PairAttentionRoutes, TwoBatchesOfTriangles) {
  check({{2, 3, 2}, 72, 72, 32, Form{"bn11k"}, {{"b1hqk"}}}, kEachRoute);
}

TEST_P(PairAttentionRoutes, ZeroAndNegativeScales) {
  for (const double scale : {0.0, -0.3}) {
    for (const Case& base : large_and_tiny()) check(with(base, &Case::scale, scale), kEachRoute);
  }
}

TEST_P(PairAttentionRoutes, NanUnderAKeyMask) {
  for (Case each : large_and_tiny()) {
    each.hidden_nan = true;
    check(each, kAll);
    check(with_biases(each, {{"n11k"}, {"nhqk"}}), kEachRoute);
  }
}

TEST_P(PairAttentionRoutes, NanInABiasUnderAFullMask) {
  for (Case each : large_and_tiny()) {
    each.hidden_nan = true;
    check(with(each, &Case::mask, Form{"1hqk"}), kAll);
  }
}

TEST_P(PairAttentionRoutes, ScoresOfMinusInfinity) {
  for (Case each : large_and_tiny()) {
    each.edit = [](Inputs& in) {
      transform(in.biases[0], [](auto row, auto key, double value) {
        return row % 3 == 1 || (row % 3 == 2 && key < 70) || value < -1 ? -kInfinity : value;
      });
    };
    check(each, kEachRoute);
    check(with(each, &Case::empty_rows, EmptyRows::uniform), {f16, f64});
  }
}

TEST_P(PairAttentionRoutes, NanOrInfinityInAScoreSpoilsOnlyItsRow) {
  for (Case each : large_and_tiny()) {
    each.edit = [](Inputs& in) {
      in.biases[0].values[0] = std::nan("");
      in.biases[0].values[3 * in.k.rows() - 1] = kInfinity;
    };
    for_each_dtype(each, kAll, [&] { compare(run_forward_without_state()); });
  }
}

TEST_P(PairAttentionRoutes, AdditiveMaskOnSomeKeys) {
  for (Case each : large_and_tiny()) {
    each.mask.reset();
    each.edit = [](Inputs& in) {
      transform(in.biases[0], [&](auto row, auto key, double) {
        return (row % 2 == 0 ? key < in.k.rows() / 2 : key > 2) ? -1e9 : 0;
      });
    };
    check(with_biases(each, {{"n11k", dense, f32}, {"1hqk"}}), kAll);
  }
}

TEST_P(PairAttentionRoutes, AdditiveMaskOnEveryKey) {
  for (const double term : {-1e9, double{std::numeric_limits<float>::lowest()}}) {
    for (Case each : large_and_tiny()) {
      each.mask.reset();
      each.edit = [=](Inputs& in) { std::ranges::fill(in.biases[0].values, term); };
      check_consistency(with_biases(each, {{"n11k", dense, f32}, {"1hqk"}}), kEachRoute);
      check_consistency(with_biases(each, {{"1hqk", dense, f32}}), {f16, f64});
    }
  }
}

/// On Hopper, grad's axes alone keep the backward passes from the kernels that ran forward.
TEST_P(PairAttentionRoutes, HugeScoresOnOtherKernelsBackward) {
  Case each{{2, 2, 2, 2}, 70, 72, 32, std::nullopt, {{"1k", dense, f32}, {"qk", dense, f32}}};
  each.grad.layout = padded;
  for (const double term : {-1e6, -1e9}) {
    each.edit = [=](Inputs& in) { std::ranges::fill(in.biases[0].values, term); };
    check_consistency(each, kHalves);
  }
}

TEST_P(PairAttentionRoutes, HugeScores) {
  for (Case each : large_and_tiny()) {
    each.mask.reset();
    const auto magnified = [&](double factor) {
      return with(each, &Case::edit, [=](Inputs& in) {
        for (Tensor* tensor : {&in.q, &in.k}) {
          transform(*tensor, [=](auto, auto, double value) { return factor * value; });
        }
      });
    };
    check(magnified(8), kAll);
    check_consistency(magnified(1000), kAll);
    check_consistency(magnified(1e15), {bf16, f32, f64});
  }
}

TEST_P(PairAttentionRoutes, EqualBitsOnEveryRun) {
  for (const Case& base : {triangle(23, 2, 70, 72, 16), triangle(300, 2, 3, 5, 16)}) {
    for_each_dtype(with_biases(base, {{"1hqk"}, {"k"}}), kEachRoute, [&] {
      const Found first = run();
      const Found second = run();
      EXPECT_TRUE(first.out.values == second.out.values) << "out";
      EXPECT_TRUE(first.out.values == run_forward_without_state().out.values)
          << "out, with no state";
      for (std::size_t i = 0; i < first.gradients.size(); ++i) {
        EXPECT_TRUE(first.gradients[i].values == second.gradients[i].values) << kGradientNames[i];
      }
    });
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, PairAttentionRoutes, each_device(), device_name);

}  // namespace
}  // namespace warpfuse::testing::pair_reference
