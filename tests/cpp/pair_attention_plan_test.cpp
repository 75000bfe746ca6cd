// GPU kernel choice for pair-bias attention, which needs no GPU.
#include <gtest/gtest.h>

#include <numeric>
#include <random>
#include <vector>

#include "pair_attention/arguments.hpp"
#include "pair_attention/cuda/plan.hpp"
#include "pair_attention/cuda/work.hpp"

namespace warpfuse::pair_attention {
namespace {

constexpr int kMultiprocessors = 132;

View array(const Shape& shape, DType dtype = DType::bf16) { return {nullptr, dtype, shape}; }

/// Plans never read the data.
Inputs inputs_of(const View& factor, const PairAttentionOptions& options) {
  Inputs inputs{};
  CheckedInputs(Checks("test"), factor, factor, factor, options).lay_out(inputs, {});
  return inputs;
}

PairAttentionOptions triangle(std::int64_t rows, std::int64_t heads, std::int64_t length) {
  return {array({rows, 1, 1, length}, DType::boolean), {array({1, heads, length, length})}};
}

PairSource source_for(const Shape& shape, const PairAttentionOptions& options) {
  return Plan(inputs_of(array(shape), options)).source;
}

TEST(PairAttentionPlan, PreparesASharedBiasAndRecordsAKeyMask) {
  const Inputs inputs = inputs_of(array({384, 4, 384, 32}), triangle(384, 4, 384));
  ASSERT_TRUE(suits_tensor_cores(inputs));
  const Plan plan(inputs);
  EXPECT_EQ(plan.source, PairSource::prepared);
  EXPECT_EQ(plan.prepared_bytes, 4 * 384 * 384 * 4);
  EXPECT_TRUE(plan.key_terms.mask.given());
  EXPECT_FALSE(plan.pair_terms.mask.given());
}

TEST(PairAttentionPlan, NeedsNoTilesForTermsThatAllQueriesShare) {
  EXPECT_EQ(source_for({8, 4, 300, 32}, {array({8, 1, 1, 300}), {array({4, 1, 300})}}),
            PairSource::none);
}

TEST(PairAttentionPlan, StreamsABiasThatNoMatricesShare) {
  EXPECT_EQ(source_for({1, 16, 768, 24}, triangle(1, 16, 768)), PairSource::streamed);
  EXPECT_EQ(source_for({1, 16, 768, 128}, triangle(1, 16, 768)), PairSource::gathered);
}

TEST(PairAttentionPlan, PreparesALargeMaskOnlyIfManyHeadsShareIt) {
  const PairAttentionOptions options{array({4, 1, 2048, 2048}, DType::boolean)};
  EXPECT_EQ(source_for({4, 16, 2048, 64}, options), PairSource::prepared);
  EXPECT_EQ(source_for({4, 2, 2048, 64}, options), PairSource::gathered);
}

TEST(PairAttentionPlan, NeverExpandsAMaskAndABiasIntoScores) {
  const PairAttentionOptions options{array({256, 1, 512, 512}, DType::boolean),
                                     {array({1, 8, 512, 512})}};
  const View factor = array({256, 8, 512, 32});
  EXPECT_EQ(source_for(factor.shape, options), PairSource::gathered);
  EXPECT_LT(describe::pair_bias_attention(factor, factor, factor, options).scratch_bytes, 1 << 20);
}

TEST(PairAttentionPlan, LeavesToTheExactKernelsWhatRecordsCannotHold) {
  const View factor = array({4, 64, 32});
  EXPECT_TRUE(suits_tensor_cores(inputs_of(factor, {.scale = -3})));
  for (const double scale : {0.0, 1e-12, 1e12}) {
    EXPECT_FALSE(suits_tensor_cores(inputs_of(factor, {.scale = scale})));
  }
  EXPECT_FALSE(suits_tensor_cores(inputs_of(array(factor.shape, DType::f32), {})));
  EXPECT_FALSE(suits_tensor_cores(inputs_of(array({100000, 4, 16}), {})));
}

TEST(PairAttentionPlan, CopiesOnlyRowsThatAreNotWholeWords) {
  View factor = array({6, 4, 100, 24});
  factor.strides = {4 * 24, 24, 6 * 4 * 24, 1};
  const auto copied = [](const View& view) {
    const Inputs inputs = inputs_of(view, {});
    return aligned_factor(inputs, inputs.q, inputs.queries).copy_bytes;
  };
  EXPECT_EQ(copied(factor), 0);
  EXPECT_EQ(copied(array({6, 4, 100, 20})), 6 * 4 * 100 * 24 * 2);
}

TEST(PairAttentionPlan, TheGradientOfASumSuitsTheCopyEngine) {
  Backward problem{inputs_of(array({6, 4, 100, 24}), {})};
  problem.grad = {problem.inputs.q.elements};
  const AlignedRows grad = aligned_grad(problem);
  EXPECT_EQ(grad.copy_bytes, 100 * 24 * 2);
  EXPECT_EQ(grad.stack.row_stride, 24);
}

TEST(PairAttentionPlan, ScratchForTheLongestSequencesIsAFractionOfQ) {
  const View factor = array({2048, 4, 2048, 32});
  const PairAttentionResults forward{factor, array({2048, 4, 2048, 2}, DType::f32)};
  const Description backward = describe::pair_bias_attention_backward(
      factor, factor, factor, factor, forward, triangle(2048, 4, 2048), {true, false});
  EXPECT_LT(backward.scratch_bytes, factor.size() * itemsize(factor.dtype) / 2);
}

void expect_each_tile_once(const Work& work, int most_teams, int most_tiles, int most_members) {
  const Extent& extent = work.extent();
  std::vector<int> visits(std::int64_t{extent.runs} * extent.run_length * extent.own_tiles *
                          extent.other_tiles);
  for (int index = 0; index < work.items(); ++index) {
    const Item item = work.item(index);
    ASSERT_TRUE(item.teams > 0 && item.teams <= most_teams);
    ASSERT_TRUE(item.tiles > 0 && item.tiles <= most_tiles);
    ASSERT_TRUE(item.members > 0 && item.members <= most_members);
    ASSERT_LT(item.group, work.groups());
    for (int i = 0; i < item.members * item.teams * item.tiles; ++i) {
      const int matrix = item.matrix + i / (item.teams * item.tiles);
      ASSERT_EQ(matrix / extent.run_length, item.run);
      const int own = item.own_tile + i / item.tiles % item.teams;
      ++visits.at((matrix * extent.own_tiles + own) * extent.other_tiles + item.other_tile +
                  i % item.tiles);
    }
  }
  EXPECT_EQ(visits, std::vector<int>(visits.size(), 1));
}

TEST(PairAttentionPlan, ItemsCoverEveryTileOnce) {
  std::mt19937 random(7);
  const auto up_to = [&](unsigned most) { return static_cast<int>(random() % most) + 1; };
  for (int trial = 0; trial < 200; ++trial) {
    const Extent extent{up_to(9), up_to(9), up_to(90), up_to(5)};
    const Tuning tuning{up_to(3), up_to(3), 2, 4};
    expect_each_tile_once(share_rows(extent, tuning, kMultiprocessors), tuning.teams,
                          extent.other_tiles, tuning.held);
    const int most_groups = up_to(20);
    const Work bias = share_bias(extent, tuning, kMultiprocessors, most_groups);
    EXPECT_LE(bias.groups(), most_groups);
    expect_each_tile_once(bias, tuning.teams, tuning.held, extent.run_length);
  }
}

TEST(PairAttentionPlan, FewMatricesStillFillTheChip) {
  const Tuning tuning = hopper_tuning(Pass::forward, 32);
  EXPECT_EQ(share_rows({6, 6, 4, 4}, tuning, kMultiprocessors).items(), 96);
  EXPECT_GT(share_bias({6, 6, 384, 4}, hopper_tuning(Pass::bias, 32), kMultiprocessors, 28).items(),
            100);
}

TEST(PairAttentionPlan, ShortItemsAreSpreadOverTheBlocks) {
  const Work uneven({5, 5, 301, 4}, 3, 5, 2);
  EXPECT_EQ(std::gcd(uneven.resident_blocks(kMultiprocessors), 2), 1);
  EXPECT_EQ(Work({6, 6, 384, 4}, 3, 6, 2).resident_blocks(kMultiprocessors), kMultiprocessors);
}

}  // namespace
}  // namespace warpfuse::pair_attention
