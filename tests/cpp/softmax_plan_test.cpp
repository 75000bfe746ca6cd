// GPU kernel choice for softmax, which needs no GPU.
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <numeric>
#include <random>

#include "core/message.hpp"
#include "softmax/cuda/plan.hpp"
#include "softmax/cuda/walks.hpp"

namespace warpfuse::cuda {
namespace {

using softmax_family::Backward;
using softmax_family::Forward;

constexpr DeviceTraits kHopper{.multiprocessors = 132, .hopper = true, .largest_cluster = 16};
constexpr DeviceTraits kPortable{.multiprocessors = 108, .hopper = false};

/// Dense [batch, rows, length] scores, or [batch, length, rows] ones. Plans never read the data.
struct Scores {
  std::int64_t batch;
  std::int64_t rows;
  std::int64_t length;
  DType dtype = DType::bf16;
  /// A mask for each of the batch, and a bias that all of it shares.
  bool attention = false;
  bool along_columns = false;
  int input_offset = 0;

  [[nodiscard]] std::int64_t elements() const { return batch * rows * length; }

  [[nodiscard]] Forward forward() const {
    const auto dim = [&](std::int64_t size, std::int64_t full, std::int64_t mask,
                         std::int64_t bias) {
      return Dim{size, {full, full, attention ? mask : 0, attention ? bias : 0}};
    };
    return {.out = array(dtype),
            .x = array(dtype, input_offset),
            .mask = attention ? array(DType::boolean) : Operand{},
            .biases = {attention ? array(dtype) : Operand{}},
            .scale = 1,
            .empty_rows = EmptyRows::zero,
            .axis = dim(length, axis_stride(), 1, axis_stride()),
            .rows = folded(
                {dim(rows, row_stride(), 0, row_stride()), dim(batch, rows * length, length, 0)})};
  }

  [[nodiscard]] Backward backward() const {
    const Forward given = forward();
    const auto dim = [](const Dim& of) {
      const Offsets& s = of.strides;
      return Dim{of.size, {s[0], s[0], s[0], s[Forward::kMask], s[Forward::kBias]}};
    };
    Backward problem{given.out, given.x, given.x, given.mask, given.biases[0], 1, dim(given.axis)};
    for (const Dim& each : given.rows) {
      const bool summed = attention && each.strides[Forward::kBias] == 0;
      (summed ? problem.summed : problem.kept).push_back(dim(each));
    }
    problem.kept = folded(problem.kept);
    problem.summed = folded(problem.summed);
    return problem;
  }

 private:
  [[nodiscard]] std::int64_t axis_stride() const { return along_columns ? rows : 1; }
  [[nodiscard]] std::int64_t row_stride() const { return along_columns ? 1 : length; }

  static Operand array(DType of, int offset = 0) {
    alignas(kPackBytes) static std::array<char, 64> memory;
    return Operand{memory.data(), of}.advanced(offset);
  }
};

RowPlan forward_rows(const Scores& scores, DeviceTraits device = kHopper) {
  return plan_forward(scores.forward(), device).rows;
}

TEST(SoftmaxPlan, OddLengthsAndOffsetsKeepWideLoads) {
  EXPECT_TRUE(forward_rows({301, 1204, 301, DType::bf16, /*attention=*/true}).packed());
  EXPECT_TRUE(forward_rows({1, 2048, 50'257}).packed());
  EXPECT_TRUE(forward_rows({.batch = 1, .rows = 64, .length = 1024, .input_offset = 3}).packed());
  EXPECT_TRUE(
      plan_backward(Scores{301, 1204, 301, DType::bf16, true}.backward(), kHopper).rows.packed());
}

TEST(SoftmaxPlan, ShortRowsShareAWarp) {
  EXPECT_LE(forward_rows({1, 1 << 21, 32}).teams.lanes(), 4);
  EXPECT_EQ(forward_rows({1, 1 << 21, 7, DType::f32}).teams.lanes(), 1);
}

TEST(SoftmaxPlan, ManyPlainRowsOfAFewClassesAreStaged) {
  EXPECT_TRUE(stages_rows(Scores{1, 1 << 21, 7}.forward(), kHopper));
  EXPECT_TRUE(stages_rows(Scores{1, 1 << 21, 7}.backward(), kHopper));
  EXPECT_FALSE(stages_rows(Scores{1, 1000, 7}.forward(), kHopper));
  EXPECT_FALSE(stages_rows(Scores{1, 1 << 21, 32}.forward(), kHopper));
  EXPECT_FALSE(stages_rows(Scores{2, 1 << 21, 7, DType::f32, true}.forward(), kHopper));
}

TEST(SoftmaxPlan, ARowThatFitsInAClusterIsReadOnce) {
  for (const DType dtype : {DType::bf16, DType::f32}) {
    EXPECT_TRUE(forward_rows({1, 8, 262'144, dtype}).cluster);
    EXPECT_TRUE(forward_rows({1, 8, 262'152, dtype}).reads_twice());
    EXPECT_EQ(forward_rows({1, 4096, 16'384, dtype}, kPortable).pieces, 1);
    EXPECT_TRUE(forward_rows({1, 4096, 16'392, dtype}, kPortable).reads_twice());
  }
}

TEST(SoftmaxPlan, WalksFollowTheRowsThatShareABias) {
  const Walks walks =
      plan_forward(Scores{128, 2048, 256, DType::bf16, true}.forward(), kHopper).walks;
  EXPECT_GT(walks.steps(), 1);
  EXPECT_EQ(walks.walked[0].strides[Forward::kBias], 0);
}

TEST(SoftmaxPlan, ASmallBiasStillFillsTheDevice) {
  const SoftmaxPlan plan =
      plan_backward(Scores{1 << 20, 1, 256, DType::bf16, true}.backward(), kHopper);
  EXPECT_GE(plan.groups(), kHopper.multiprocessors);
}

void expect_runnable(const SoftmaxPlan& plan, const Scores& scores, Direction direction,
                     DeviceTraits device) {
  const RowPlan& rows = plan.rows;
  const int width = rows.batch.width;
  EXPECT_TRUE(has_kernel(direction, scores.dtype, rows.batch));
  const std::int64_t held = rows.batch.size() * rows.teams.lanes() * rows.pieces;
  const std::int64_t latest_start =
      scores.batch * scores.rows == 1 ? 0 : width - std::gcd(scores.length, width);
  EXPECT_GE(held, scores.length + latest_start);
  if (rows.packed()) {
    EXPECT_GE(scores.length, width);
  }
  if (rows.packed() && rows.batch.packs >= kManyPacks) {
    EXPECT_FALSE(scores.attention || scores.input_offset != 0);
    EXPECT_EQ(rows.teams.lanes(), kBlock);
  }
  if (rows.cluster) {
    EXPECT_LE(rows.pieces, device.largest_cluster);
    EXPECT_EQ(rows.teams.lanes(), kBlock);
  }
  if (rows.reads_twice()) {
    const int state =
        itemsize(compute_dtype(scores.dtype)) * (direction == Direction::forward ? 2 : 1);
    EXPECT_LE(round_up(scores.batch * scores.rows * rows.pieces * state, kScratchAlignment),
              softmax_family::row_pieces_limit(scores.elements(), scores.length));
    EXPECT_GT(rows.teams.lanes_log2 + rows.teams.shift, kWarpLog2);
  }

  const Walks& walks = plan.walks;
  EXPECT_EQ(iteration_count(walks.kept) * iteration_count(walks.walked),
            scores.batch * scores.rows);
  EXPECT_LE(walks.teams(), 3 * scores.batch * scores.rows);
  if (walks.steps() > 1) {
    EXPECT_EQ(walks.splits * walks.walked[0].strides[0] % width, 0);
  }
}

TEST(SoftmaxPlan, EveryPlanIsOneThatAKernelCanRun) {
  std::mt19937 random(5);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  const auto up_to = [&](double log2) {
    return static_cast<std::int64_t>(std::exp2(std::uniform_real_distribution(0.0, log2)(random)));
  };
  constexpr std::array kDTypes{DType::f16, DType::bf16, DType::f32, DType::f64};
  for (int trial = 0; trial < 50'000 && !HasFailure(); ++trial) {
    const Scores scores{up_to(10),
                        up_to(14),
                        up_to(22),
                        kDTypes[random() % 4],
                        random() % 2 == 0,
                        random() % 4 == 0,
                        random() % 4 == 0 ? 1 : 0};
    const DeviceTraits device = random() % 2 == 0 ? kHopper : kPortable;
    SCOPED_TRACE(
        message(scores.dtype, Shape{scores.batch, scores.rows, scores.length}, " trial ", trial));
    expect_runnable(plan_forward(scores.forward(), device), scores, Direction::forward, device);

    const Backward backward = scores.backward();
    const SoftmaxPlan plan = plan_backward(backward, device);
    expect_runnable(plan, scores, Direction::backward, device);
    if (plan.through_scratch) {
      EXPECT_LE(partial_sums_layout(backward, plan.rows.batch.width).bytes(plan.walks.splits),
                softmax_family::partial_sums_limit(scores.elements(), scores.dtype));
    }
  }
}

}  // namespace
}  // namespace warpfuse::cuda
