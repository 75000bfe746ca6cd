// Which kernel, tiles and scratch the CPU's schedule gives a product.
#include <gtest/gtest.h>

#include "matmul_cpu_cases.hpp"

namespace warpfuse::testing::cpu_products {
namespace {

using cpu::matmul::Kernel;
using cpu::matmul::make_schedule;
using cpu::matmul::Schedule;

Kernel kernel_of(const Case& c) { return make_schedule(product_of(c), 1).kernel; }

TEST(MatmulCpuPlan, LargeProductsGoToBlasAsTheyLie) {
  for (const Layout layout : {Layout::rows, Layout::columns, Layout::padded}) {
    const MatmulPlan plan = cpu_plan(product_of(
        {.rows = 999, .depth = 999, .columns = 999, .a = layout, .b = layout, .out = layout}));
    EXPECT_EQ(plan.route, "blas");
    EXPECT_EQ(plan.scratch_bytes, 0);
  }
}

TEST(MatmulCpuPlan, PacksOnlyWhatBlasCannotRead) {
  Case c{.rows = 999, .depth = 999, .columns = 999, .b = Layout::gaps};
  MatmulPlan plan = cpu_plan(product_of(c));
  EXPECT_TRUE(!plan.packs_a && plan.packs_b && !plan.packs_out);
  c.dtype = DType::bf16;
  plan = cpu_plan(product_of(c));
  EXPECT_TRUE(plan.packs_a && plan.packs_b && plan.packs_out);
}

TEST(MatmulCpuPlan, SmallAndThinProductsGoToTheKernelThatReadsThemInPlace) {
  const Case batch{.rows = 16, .depth = 16, .columns = 16, .batch = 100000};
  EXPECT_EQ(kernel_of(batch), Kernel::rows);
  EXPECT_EQ(cpu_plan(product_of(batch)).route, "simd");
  EXPECT_EQ(cpu_plan(product_of(batch)).scratch_bytes, 0);
  EXPECT_EQ(kernel_of({.rows = 4096, .depth = 1, .columns = 4096}), Kernel::rows);
  EXPECT_EQ(kernel_of({.rows = 1, .depth = 4096, .columns = 4096}), Kernel::rows);
  EXPECT_EQ(kernel_of({.rows = 4096, .depth = 4096, .columns = 1}), Kernel::dots);
  EXPECT_EQ(kernel_of({.rows = 4096, .depth = 4096, .columns = 4}), Kernel::dots);
  EXPECT_EQ(kernel_of({.rows = 1, .depth = 4096, .columns = 1}), Kernel::dots);
}

TEST(MatmulCpuPlan, ATransposedFactorThatWouldThrashTheCacheGoesToBlas) {
  Case tall{.rows = 65536, .depth = 64, .columns = 64, .a = Layout::columns};
  EXPECT_EQ(kernel_of(tall), Kernel::blas);
  tall.rows = 65000;
  EXPECT_EQ(kernel_of(tall), Kernel::rows);
}

TEST(MatmulCpuPlan, PrefetchesOnlyWhatOverflowsTheCache) {
  using enum cpu::matmul::Prefetch;
  const auto prefetch = [](const Case& c) { return make_schedule(product_of(c), 1).prefetch; };
  EXPECT_EQ(prefetch({.rows = 8, .depth = 8, .columns = 8, .batch = 100}), none);
  EXPECT_EQ(prefetch({.rows = 8, .depth = 8, .columns = 8, .batch = 100000}), next_matrices);
  EXPECT_EQ(prefetch({.rows = 4, .depth = 256, .columns = 256}), none);
  EXPECT_EQ(prefetch({.rows = 4, .depth = 4096, .columns = 4096}), next_rows);
}

TEST(MatmulCpuPlan, SplitsOnlyLongSumsIntoFewResults) {
  EXPECT_GT(cpu_plan(product_of({.rows = 128, .depth = 1 << 17, .columns = 128})).splits, 1);
  EXPECT_GT(cpu_plan(product_of({.rows = 1, .depth = 1 << 20, .columns = 1})).splits, 1);
  EXPECT_EQ(cpu_plan(product_of({.rows = 4096, .depth = 1 << 17, .columns = 4096})).splits, 1);
  EXPECT_EQ(cpu_plan(product_of({.rows = 128, .depth = 512, .columns = 128})).splits, 1);
}

TEST(MatmulCpuPlan, GivesEveryProcessorATileOfALargeProduct) {
  const Product product = product_of({.rows = 2048, .depth = 2048, .columns = 2048});
  for (const int processors : {1, 2, 6, 64}) {
    EXPECT_GE(make_schedule(product, processors).tasks(), processors);
  }
  EXPECT_EQ(make_schedule(product, 2).tasks(), 2);
}

TEST(MatmulCpuPlan, SharesAModestProductOnlyWhileTheTilesAreWorthAThread) {
  const Product product = product_of({.rows = 128, .depth = 128, .columns = 128});
  EXPECT_EQ(make_schedule(product, 1).tasks(), 1);
  EXPECT_EQ(make_schedule(product, 2).tasks(), 2);
  EXPECT_LE(make_schedule(product, 64).tasks(), 4);
}

TEST(MatmulCpuPlan, StagesFitAndScratchIsBoundedAtAnySize) {
  std::mt19937 random(1);
  const auto size = [&](int bits) { return 1 + int64_t(random() >> (31 - random() % bits)); };
  for (int i = 0; i < 20000; ++i) {
    const int bits = i % 2 == 0 ? 6 : 14;
    Case c = varied({size(bits), size(bits), size(bits), size(8), size(3)}, random);
    if (i % 16 == 0) *std::array{&c.rows, &c.depth, &c.columns}[i / 16 % 3] += int64_t{1} << 32;
    const MatmulPlan plan = cpu_plan(product_of(c));
    const Schedule s = make_schedule(product_of(c), 1 + i % 100);
    ASSERT_LE(s.scratch_bytes(s.most_workers()), plan.scratch_bytes) << name_of(c);
    ASSERT_LE(plan.scratch_bytes, 96 << 20) << name_of(c);
    ASSERT_LE(s.splits, s.steps()) << name_of(c);
    if (s.kernel == Kernel::blas) continue;
    for (const auto slot : {Product::kOut, Product::kA, Product::kB}) {
      ASSERT_LE(s.stage_bytes(slot), cpu::matmul::kStageBytes) << name_of(c);
    }
  }
}

}  // namespace
}  // namespace warpfuse::testing::cpu_products
