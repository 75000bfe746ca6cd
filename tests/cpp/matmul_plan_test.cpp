// The GPU's planner, which needs no GPU.
#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <set>

#include "matmul/cuda/costs/correction.hpp"
#include "matmul/cuda/library_call.hpp"
#include "matmul/cuda/plan.hpp"

namespace warpfuse::matmul_family {
namespace {

using std::int64_t;

/// Plans look at where an operand starts, and never at its values.
alignas(256) char nowhere[256];

View array(const Shape& shape, const Strides& strides = {}, DType dtype = DType::bf16) {
  View view(nowhere, dtype, shape);
  if (!strides.empty()) view.strides = strides;
  return view;
}

View turned(View view) {
  std::swap(view.shape.back(), view.shape[view.rank() - 2]);
  std::swap(view.strides.back(), view.strides[view.rank() - 2]);
  return view;
}

Product batch_of(int64_t count, int64_t m, int64_t k, int64_t n, DType dtype = DType::bf16) {
  return make_product(array({count, m, k}, {}, dtype), array({count, k, n}, {}, dtype),
                      array({count, m, n}, {}, dtype), {});
}

Shape sizes_of(const Product& p) {
  return {iteration_count(p.batch), p.rows.size, p.depth.size, p.columns.size,
          iteration_count(p.summed)};
}

Product random_product(std::mt19937& random) {
  const auto size = [&](double most) {
    const auto drawn = static_cast<int64_t>(std::pow(most, random() % 1000 / 999.0));
    return random() % 2 == 0 ? drawn : round_up(drawn, 8);
  };
  const DType dtype =
      std::array{DType::bf16, DType::f16, DType::f32, DType::f64, DType::c128}[random() % 5];
  const Shape batch{size(30), size(30)};
  const auto operand = [&](int64_t rows, int64_t columns, unsigned broadcast) {
    View view =
        array({broadcast % 2 == 1 ? 1 : batch[0], broadcast / 2 == 1 ? 1 : batch[1], rows, columns},
              {}, dtype);
    std::array order{3, 2, 1, 0};
    std::shuffle(order.begin(), order.begin() + random() % 5, random);
    int64_t stride = random() % 8 == 0 ? 2 : 1;
    for (const int axis : order)
      view.strides[axis] = std::exchange(stride, stride * view.shape[axis]);
    if (random() % 8 == 0) view.data = nowhere + itemsize(dtype);
    return view;
  };
  const int64_t m = size(3000);
  const int64_t k = size(3000);
  const int64_t n = size(3000);
  const unsigned shared = random() % 4;
  const View a = operand(m, k, 0);
  const View b = operand(k, n, random() % 2 == 0 ? shared : 0);
  const View out = operand(m, n, random() % 4 == 0 ? shared : 0);
  return make_product(a, b, out, {.beta = random() % 4 == 0 ? 1 : 0});
}

TEST(MatmulFolding, BatchAxesThatStepEvenlyBecomeOne) {
  const Product p =
      make_product(array({2, 3, 4, 5, 6}), array({2, 3, 4, 6, 7}), array({2, 3, 4, 5, 7}), {});
  EXPECT_EQ(sizes_of(p), (Shape{24, 5, 6, 7, 1}));
  EXPECT_EQ(p.batch.size(), 1);
}

TEST(MatmulFolding, PermutedBatchAxesStayApart) {
  const View heads = array({2, 3, 16, 8}, {384, 8, 24, 1});
  const Product p = make_product(heads, turned(heads), array({2, 3, 16, 16}), {});
  EXPECT_EQ(sizes_of(p), (Shape{6, 16, 8, 16, 1}));
  EXPECT_EQ(p.batch.size(), 2);
}

TEST(MatmulFolding, ABatchOverOneMatrixBecomesRows) {
  const View out = array({4, 3, 5, 7});
  for (const View& b : {array({6, 7}), array({4, 3, 6, 7}, {0, 0, 7, 1})}) {
    EXPECT_EQ(sizes_of(make_product(array({4, 3, 5, 6}), b, out, {})), (Shape{1, 60, 6, 7, 1}));
  }
}

TEST(MatmulFolding, ASharedOperandsGradientIsOneDeepProduct) {
  const Product p = make_product(turned(array({9, 32, 6})), array({9, 32, 7}), array({6, 7}), {});
  EXPECT_EQ(sizes_of(p), (Shape{1, 6, 288, 7, 1}));
}

TEST(MatmulFolding, ASumThatStridesCannotJoinStaysInTheOneProduct) {
  const Product p = make_product(array({9, 6, 32}), array({9, 32, 7}), array({6, 7}), {});
  EXPECT_EQ(sizes_of(p), (Shape{1, 6, 32, 7, 9}));
}

TEST(MatmulFolding, AThinProductKeepsTheShortLinesOfTheOperandThatItStreams) {
  const View b = array({1667, 4096, 4});
  EXPECT_EQ(sizes_of(make_product(array({4, 4096}), b, array({1667, 4, 4}), {})),
            (Shape{1667, 4, 4096, 4, 1}));
  EXPECT_EQ(sizes_of(make_product(array({512, 4096}), b, array({1667, 512, 4}), {})),
            (Shape{4, 1667, 4096, 512, 1}));
}

TEST(MatmulFolding, AColumnMajorOutGivesTheProductOfTheTransposes) {
  const Product p = make_product(array({5, 6}), array({6, 7}), turned(array({7, 5})), {});
  EXPECT_TRUE(p.swapped);
  EXPECT_EQ(sizes_of(p), (Shape{1, 7, 6, 5, 1}));
  EXPECT_EQ(p.columns.strides[kOut], 1);
}

TEST(MatmulFolding, TranspositionAndAlignmentAreReadFromStrides) {
  const Product p =
      make_product(turned(array({24, 16})), array({24, 8}, {10, 1}), array({16, 8}, {32, 2}), {});
  const Survey survey(p);
  EXPECT_TRUE(survey.a.dense && survey.a.across && survey.a.aligned());
  EXPECT_TRUE(survey.b.dense && survey.b.across);
  EXPECT_EQ(survey.b.alignment, 4);
  EXPECT_FALSE(survey.out.dense);
}

TEST(MatmulPacking, CopiesAreAlignedAndNoLargerThanPaddingNeeds) {
  const Packed packed(batch_of(3, 17, 33, 9), {{true, true, true}});
  const Survey survey(packed.product);
  EXPECT_TRUE(survey.a.aligned() && survey.b.aligned() && survey.out.aligned());
  EXPECT_EQ(sizes_of(packed.product), (Shape{3, 17, 33, 9, 1}));
  EXPECT_EQ(packed.bytes[kA], round_up(2 * 3 * 17 * 40, 128));
}

TEST(MatmulPacking, OnlyAnAxisWhoseOperandsAreBothCopiedIsPadded) {
  const Product odd = batch_of(3, 17, 33, 9);
  const Packed factors(odd, {{false, true, true}, true});
  EXPECT_EQ(sizes_of(factors.product), (Shape{3, 17, 40, 9, 1}));
  EXPECT_EQ(iteration_count(factors.zeros(kA).loop), 3 * 17 * 7);
  EXPECT_EQ(sizes_of(Packed(odd, {{true, true, true}, true}).product), (Shape{3, 24, 40, 16, 1}));
}

TEST(MatmulPacking, ABroadcastOperandIsCopiedOnce) {
  const Product p = make_product(array({50, 2, 8, 16}), array({2, 16, 8}, {256, 16, 2}),
                                 array({50, 2, 8, 8}), {});
  EXPECT_EQ(Packed(p, {{false, false, true}}).bytes[kB], 2 * 2 * 16 * 8);
}

TEST(MatmulPlanner, EachKindOfProductTakesItsRoute) {
  const auto route = [](const Product& p, bool hopper = true) {
    return cuda_plan(p, hopper).route;
  };
  EXPECT_EQ(route(batch_of(1, 4096, 4096, 4096)), "cublaslt");
  EXPECT_EQ(route(batch_of(1, 2048, 2048, 2048, DType::f64)), "cublaslt");
  EXPECT_EQ(route(batch_of(1 << 20, 4, 4, 4, DType::f32)), "direct");
  EXPECT_EQ(route(batch_of(1, 1, 1 << 24, 1, DType::f32)), "direct");
  EXPECT_EQ(route(batch_of(1, 4095, 1, 4097)), "shallow");
  EXPECT_EQ(route(batch_of(512, 200, 4, 300)), "shallow");
  EXPECT_EQ(route(batch_of(65536, 16, 16, 16)), "whole");
  EXPECT_EQ(route(batch_of(4000, 65, 65, 65)), "whole");
  EXPECT_EQ(route(batch_of(16384, 49, 32, 49)), "tiles");
  const Product shared =
      make_product(array({64, 8, 64, 512}), array({8, 512, 512}), array({64, 8, 64, 512}), {});
  EXPECT_EQ(route(shared), "warpgroups");
  EXPECT_NE(route(shared, false), "warpgroups");
}

TEST(MatmulPlanner, PacksALargeOddProductAndNotAnAlignedOne) {
  const MatmulPlan odd = cuda_plan(batch_of(1, 4095, 4097, 4099), true);
  EXPECT_TRUE(odd.packs_a && odd.packs_b);
  const MatmulPlan even = cuda_plan(batch_of(1, 4096, 4096, 4096), true);
  EXPECT_FALSE(even.packs_a || even.packs_b || even.packs_out);
}

TEST(MatmulPlanner, SplitsALongSumWithFewResults) {
  EXPECT_GT(cuda_plan(batch_of(2, 16, 1 << 20, 16), true).splits, 16);
  EXPECT_EQ(cuda_plan(batch_of(4096, 16, 256, 16), true).splits, 1);
}

TEST(MatmulPlanner, CublasLtNeverAddsToA16BitOut) {
  for (const DType dtype : {DType::bf16, DType::f32}) {
    const View square = array({512, 512}, {}, dtype);
    const Product adding = make_product(square, square, square, {.beta = 1});
    EXPECT_EQ(partial_bytes(adding, {Library{}}), dtype == DType::bf16 ? 4 * 512 * 512 : 0);
  }
}

TEST(MatmulPlanner, CublasLtIsNotInvitedPastTheEndOfACallersLines) {
  const Product odd =
      make_product(array({64, 139}, {144, 1}), array({139, 132}, {136, 1}), array({64, 132}), {});
  const LibraryShape shape = LibraryCall(odd, 1).shape;
  EXPECT_EQ(shape.a.alignment, 2);
  EXPECT_EQ(shape.b.alignment, 8);
  const Product with_copy = Packed(odd, {{false, true, false}}).product;
  EXPECT_EQ(LibraryCall(with_copy, 1).shape.a.alignment, 16);
  EXPECT_EQ(LibraryCall(transposed(with_copy), 1).shape.a.alignment, 8);
}

TEST(MatmulPlanner, TheLikelyPlansStartWithTheLeastEstimateOfAll) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (int i = 0; i < 500; ++i) {
    const Product product = random_product(random);
    const bool hopper = i % 2 == 0;
    const double best = likely_plans(product, hopper).at(0).route.microseconds;
    std::set<std::string> names;
    for_each_plan(product, hopper, [&](const Plan& plan) {
      EXPECT_TRUE(names.insert(name_of(plan)).second) << i << ' ' << name_of(plan);
      if (plan.whole) return;  // which has no estimate
      EXPECT_TRUE(best > 0 && best <= plan.route.microseconds) << i << ' ' << name_of(plan);
      EXPECT_TRUE(hopper || !std::holds_alternative<Warpgroups>(plan.route.kernel));
    });
    EXPECT_FALSE(names.empty());
  }
}

TEST(MatmulPlanner, ChoosesTheLeastCorrectedEstimateOfTheLikelyPlans) {
  std::mt19937 random(4);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  std::vector<double> factors;
  for (int i = 0; i < 300; ++i) {
    const Product product = random_product(random);
    const double best = best_plan(product, true).route.microseconds;
    for (const Plan& plan : likely_plans(product, true)) {
      const double corrected = corrected_microseconds(product, plan);
      EXPECT_LE(best, corrected) << i << ' ' << name_of(plan);
      factors.push_back(corrected / plan.route.microseconds);
    }
  }
  // Weights that were trained on other features or figures would be far from this.
  const auto is_modest = [](double factor) { return 1 / 1.5 < factor && factor < 1.5; };
  EXPECT_GT(std::ranges::count_if(factors, is_modest), 0.85 * std::ssize(factors));
  EXPECT_GT(std::ranges::min(factors), 1 / 2.8);
  EXPECT_LT(std::ranges::max(factors), 2.8);
}

TEST(MatmulPlanner, ProductsLargerThanAnyThatWereMeasuredStayWithCublasLt) {
  for (const DType dtype : {DType::bf16, DType::f32, DType::f64, DType::c64}) {
    for (const Product& p :
         {batch_of(1, 8192, 8192, 8192, dtype), batch_of(1, 65536, 16384, 65536, dtype),
          batch_of(1, 131072, 4096, 14336, dtype), batch_of(64, 4096, 4096, 4096, dtype)}) {
      EXPECT_EQ(name_of(best_plan(p, true)), "cublaslt");
    }
  }
}

TEST(MatmulPlanner, ScratchGrowsNoFasterThanTheOperands) {
  std::mt19937 random(2);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (int i = 0; i < 2000; ++i) {
    const Product product = random_product(random);
    EXPECT_LE(cuda_plan(product, i % 2 == 0).scratch_bytes,
              8 * Survey(product).bytes() + (64 << 20))
        << i;
  }
}

TEST(MatmulPlanner, ARememberedPlanIsTheProductsOwn) {
  std::mt19937 random(3);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (int i = 0; i < 300; ++i) {
    Product product = random_product(random);
    const auto check = [&](bool hopper) {
      EXPECT_EQ(remembered_plan(product, hopper).route.microseconds,
                best_plan(product, hopper).route.microseconds);
    };
    check(true);
    check(true);
    check(false);
    product.a.data = nowhere + 2 * itemsize(product.dtype());
    check(true);
    product.beta.re = 1 - product.beta.re;
    check(true);
    product.precision = Precision::tf32;
    check(true);
  }
}

TEST(MatmulPlanner, SizesPast32BitsHaveAPlan) {
  constexpr int64_t kHuge = int64_t{1} << 33;
  for (const Product& p : {batch_of(kHuge, 2, 2, 2), batch_of(1, kHuge, 2, 2),
                           batch_of(1, 2, kHuge, 2), batch_of(1, 1, 1, kHuge)}) {
    const std::string_view route = cuda_plan(p, true).route;
    EXPECT_TRUE(route == "direct" || route == "shallow") << route;
  }
}

}  // namespace
}  // namespace warpfuse::matmul_family
