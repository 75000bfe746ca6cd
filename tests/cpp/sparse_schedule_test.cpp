// How the GPU's sparse kernels share their work, which needs no GPU.
#include <gtest/gtest.h>

#include <random>

#include "core/message.hpp"
#include "core/promotion.hpp"
#include "sparse/cuda/schedule.hpp"

namespace warpfuse::sparse_family {
namespace {

constexpr std::int64_t kMillion = 1'000'000;
constexpr Cut kSomeCut{};

/// Square and planned, with row-major operands.
RowProduct product_of(std::int64_t rows, std::int64_t entries, std::int64_t longest_row,
                      std::int64_t width = 1, DType dtype = DType::f32) {
  RowProduct product;
  product.values = {{nullptr, dtype}};
  product.x = product.out = {{nullptr, dtype}, width, 1};
  product.width = width;
  product.batch = {{1, {}}};
  product.source = product.rows = {Format::csr, {}, {}, rows, rows, entries};
  product.cuts = &kSomeCut;
  product.longest_row = longest_row;
  return product;
}

void expect_within_kernels_limits(const RowProduct& product) {
  const RowSchedule plan = schedule(product);
  const Entries& rows = product.rows;
  EXPECT_GE(plan.slices.count * plan.slices.width, product.width);
  EXPECT_EQ(plan.threads % cuda::kWarp, 0);
  if (plan.teams) {
    const int team = 1 << (plan.slices.lanes_log2 + plan.teams->turns_log2);
    EXPECT_LE(team, product.width == 1 ? plan.threads : cuda::kWarp);
    EXPECT_LE(plan.threads, product.width == 1 ? kLargestTeam : cuda::kBlock);
    EXPECT_GE(1 << plan.slices.lanes_log2, product.width == 1 ? 1 : kQuad);
    EXPECT_GE(plan.teams->blocks_per_panel * (plan.threads / team) * plan.teams->sweeps,
              rows.row_count);
    EXPECT_LT(plan.teams->blocks_per_panel * plan.panels, std::int64_t{1} << 31);
    return;
  }
  EXPECT_EQ(plan.step % planned_step(rows.row_count, rows.count), 0);
  EXPECT_LT(plan.step, Window::kRowsServed);
  EXPECT_GE(plan.shares * plan.step, rows.row_count + rows.count);
  EXPECT_LE(plan.shares_per_block, kMostSharesPerBlock);
  EXPECT_LT(plan.shares * plan.panels_at_once, std::int64_t{1} << 31);
  const int value_bytes = itemsize(compute_dtype(product.out.dtype));
  if (product.width == 1) {
    EXPECT_LE(plan.step + kGroup, plan.threads * kGroup) << "every row starts within the block";
    EXPECT_LE(plan.threads * (kGroup + 1) * value_bytes, 40 << 10);
  } else {
    const int entry_bytes = value_bytes + (plan.slices.packed ? 8 : 12);
    EXPECT_LE((plan.step + plan.whole_rows + 2 * cuda::kWarp) * 9 / 8 * entry_bytes, 38 << 10);
  }
}

TEST(SparseSchedule, RandomProductsAreWithinTheKernelsLimits) {
  std::mt19937_64 random(6);
  const auto up_to = [&](std::int64_t most) {
    const std::int64_t limit = (most >> random() % std::bit_width<std::uint64_t>(most));
    return 1 + static_cast<std::int64_t>(random() % limit);
  };
  using enum DType;
  for (int trial = 0; trial < 20'000 && !HasFailure(); ++trial) {
    const std::int64_t rows = up_to(std::int64_t{1} << 33);
    const std::int64_t entries = up_to(std::int64_t{1} << 33);
    const std::int64_t longest = up_to(entries);
    const std::int64_t width = trial % 2 == 0 ? 1 : up_to(kMillion);
    const DType dtype = std::array{f16, bf16, f32, f64, c64, c128}[random() % 6];
    SCOPED_TRACE(message(rows, " rows, ", entries, " entries, longest ", longest, ", x", width));
    expect_within_kernels_limits(product_of(rows, entries, longest, width, dtype));
  }
}

TEST(SparseSchedule, SmallMatrixTimesVectorIsOneLaunchWithoutScratch) {
  for (const std::int64_t longest : {4, 256, 2048, 16'384}) {
    const RowProduct product = product_of(30'000, 400'000, longest);
    EXPECT_FALSE(schedule(product).joins);
    EXPECT_EQ(cuda::scratch_needed(product), 0);
  }
}

TEST(SparseSchedule, LongRowsAreSplit) {
  EXPECT_TRUE(schedule(product_of(1000, kMillion, kMillion)).joins);
  EXPECT_TRUE(schedule(product_of(1000, kMillion, 16'384, 64)).joins);
  EXPECT_FALSE(schedule(product_of(kMillion, 27 * kMillion, 32, 64)).joins);
}

TEST(SparseSchedule, PiecesDoNotGrowWithEntriesTimesColumns) {
  EXPECT_LE(cuda::scratch_needed(product_of(10'000, 10 * kMillion, 8192, 100'000)), 64 << 20);
}

TEST(SparseSchedule, OrderOfSumsIsTheSameWithoutCuts) {
  for (const std::int64_t width : {1, 16}) {
    RowProduct product = product_of(kMillion, 9 * kMillion, 65'536, width);
    const RowSchedule planned = schedule(product);
    product.cuts = nullptr;
    const RowSchedule unplanned = schedule(product);
    EXPECT_EQ(std::tie(planned.step, planned.whole_rows, planned.threads),
              std::tie(unplanned.step, unplanned.whole_rows, unplanned.threads));
  }
}

TEST(SparseStaging, CopiesOnlyWhatIsStoredAndOnlyWhereItPays) {
  RowProduct product = product_of(kMillion, 9 * kMillion, 32, 30);
  EXPECT_EQ(schedule(product).x.bytes, kMillion * 32 * 4) << "rows are padded to whole packs";
  product.rows.count = 1000;
  EXPECT_EQ(schedule(product).x.bytes, 0) << "few rows of x are read";

  product.x = {{nullptr, DType::f16}, 0, 1};
  product.values = {{nullptr, DType::f16}, 0};
  product.batch = {{50, {0, 0, kMillion * 30}}};
  EXPECT_EQ(schedule(product).x.bytes, 32 * 4);
  EXPECT_EQ(schedule(product).values.bytes, 4);
}

}  // namespace
}  // namespace warpfuse::sparse_family
