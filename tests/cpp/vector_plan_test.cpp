// GPU kernel choice, which needs no GPU.
#include <gtest/gtest.h>

#include <random>
#include <vector>

#include "core/message.hpp"
#include "vector/cuda/plan.hpp"

namespace warpfuse::cuda {
namespace {

using vector::Reduction;
using vector::Scan;
using Route = ScanPlan::Route;

constexpr DeviceTraits kHopper{.multiprocessors = 132, .hopper = true, .largest_cluster = 16};
constexpr DeviceTraits kPortable{.multiprocessors = 108, .hopper = false};

/// A dense matrix, worked on along its rows or its columns. Plans never read the data.
struct Matrix {
  std::int64_t series;
  std::int64_t length;
  bool along_columns = false;
  DType dtype = DType::f32;
  DType compute = DType::f32;

  [[nodiscard]] Loop batch() const {
    const std::int64_t stride = along_columns ? 1 : length;
    return folded({{series, {stride, stride}}});
  }
  [[nodiscard]] Dim axis() const {
    const std::int64_t stride = along_columns ? series : 1;
    return {length, {stride, stride}};
  }
  [[nodiscard]] Reduction sum() const {
    return {.kind = Reduction::Kind::sum,
            .compute = compute,
            .x = {nullptr, dtype},
            .value = {},
            .kept = batch(),
            .reduced = {axis()}};
  }
  [[nodiscard]] Scan scan() const {
    return {
        compute, {nullptr, dtype}, {nullptr, packed_scan_result(dtype, compute)}, batch(), axis()};
  }
};

TEST(ReductionPlan, PacksOperandsThatAreAlignedAlike) {
  EXPECT_EQ(plan_reduction(Matrix{7, 1000}.sum(), 8, kHopper).leads.most, 0);
  EXPECT_EQ(plan_reduction(Matrix{7, 1001}.sum(), 8, kHopper).leads.most, 3);
  EXPECT_EQ(plan_reduction(Matrix{7, 1002}.sum(), 8, kHopper).leads.most, 2);

  alignas(16) std::array<float, 2> memory{};
  Reduction dot = Matrix{7, 1001}.sum();
  dot.kind = Reduction::Kind::dot;
  dot.x.data = dot.y.data = &memory[1];
  EXPECT_TRUE(plan_reduction(dot, 8, kHopper).packed);
  dot.kept[0].strides[Reduction::kY] = 0;
  EXPECT_FALSE(plan_reduction(dot, 8, kHopper).packed);
  dot.kept[0].strides[Reduction::kY] = 1001;
  dot.y.data = memory.data();
  EXPECT_FALSE(plan_reduction(dot, 8, kHopper).packed);
}

TEST(ReductionPlan, FinishesInABlockAClusterOrASecondKernel) {
  EXPECT_EQ(plan_reduction(Matrix{1, 1000}.sum(), 8, kHopper).blocks, 1);
  EXPECT_TRUE(plan_reduction(Matrix{1, 50'000}.sum(), 8, kHopper).cluster);
  EXPECT_GT(plan_reduction(Matrix{1, 100'000}.sum(), 8, kPortable).scratch_bytes, 0);
  EXPECT_GT(plan_reduction(Matrix{1, 10'000'000}.sum(), 8, kHopper).blocks,
            2 * kHopper.multiprocessors);
}

TEST(ReductionPlan, NeighbouringThreadsReadNeighbouringMemory) {
  const Teams rows = plan_reduction(Matrix{5000, 5000}.sum(), 8, kHopper).teams;
  EXPECT_EQ(rows.team_of(kWarp - 1), 0);
  const Teams columns = plan_reduction(Matrix{5000, 5000, true}.sum(), 8, kHopper).teams;
  EXPECT_EQ(columns.team_of(kWarp - 1), kWarp - 1);
  EXPECT_TRUE(has_short_rows(Matrix{5000, 3}.sum()));
  EXPECT_FALSE(has_short_rows(Matrix{5000, 100}.sum()));
}

TEST(ScanPlan, ChoosesByShape) {
  EXPECT_EQ(plan_scan(Matrix{100'000, 3}.scan(), kHopper).route, Route::short_rows);
  EXPECT_EQ(plan_scan(Matrix{1'000'000, 3}.scan(), kHopper).route, Route::dense_rows);
  EXPECT_EQ(plan_scan(Matrix{3, 50'001}.scan(), kHopper).route, Route::cluster);
  EXPECT_EQ(plan_scan(Matrix{3, 50'001}.scan(), kPortable).route, Route::totals_first);
  EXPECT_FALSE(plan_scan(Matrix{3, 50'001}.scan(), kPortable).packed);
  EXPECT_EQ(plan_scan(Matrix{100'000, 100}.scan(), kHopper).route, Route::walk);
  EXPECT_EQ(plan_scan(Matrix{1, 500'000}.scan(), kHopper).route, Route::totals_first);
  EXPECT_EQ(plan_scan(Matrix{3, 50'000'000}.scan(), kHopper).route, Route::look_back);
  EXPECT_GT(plan_scan(Matrix{100, 100'000, true}.scan(), kHopper).pieces, 1);
}

TEST(ElementwisePlan, TurnsOperandsThatLieAcrossTheResult) {
  vector::Elementwise product{};
  product.loop = {{100, {1, 1, 200}}, {200, {100, 100, 1}}};
  EXPECT_EQ(plan_turned(product).value().turned_slots, 1U << vector::Elementwise::kY);
  product.loop = {{100, {1, 1, 1}}, {200, {100, 100, 0}}};
  EXPECT_FALSE(plan_turned(product));
}

TEST(Plans, StayWithinTheDescribedScratchAndTheDevice) {
  std::mt19937_64 random(1);
  const auto size = [&](int bits) {
    return static_cast<std::int64_t>(random() >> (63 - random() % bits)) + 1;
  };
  for (int trial = 0; trial < 100'000; ++trial) {
    const DType dtype = kArithmeticDTypes.begin()[random() % kArithmeticDTypes.size()];
    const DType compute = random() % 2 == 0 ? compute_dtype(sum_dtype(dtype)) : DType::c128;
    const Matrix matrix{size(18), size(trial % 2 == 0 ? 18 : 30), random() % 2 == 0, dtype,
                        compute};
    const DeviceTraits device = random() % 2 == 0 ? kHopper : kPortable;
    const std::int64_t elements = matrix.series * matrix.length;
    const auto name = [&] {
      return message(dtype, " as ", compute, Shape{matrix.series, matrix.length},
                     matrix.along_columns);
    };

    const ReductionPlan reduction = plan_reduction(matrix.sum(), 32, device);
    ASSERT_LE(reduction.scratch_bytes, vector::reduction_scratch_limit(elements)) << name();
    ASSERT_TRUE(!reduction.cluster || (device.hopper && reduction.splits <= kPortableCluster))
        << name();
    // The reduction that totals a scan's pieces needs its own share.
    ASSERT_LE(
        plan_scan(matrix.scan(), device).scratch_bytes + vector::reduction_scratch_limit(elements),
        vector::scan_scratch_limit(elements, dtype))
        << name();
    ASSERT_LE(vector::scan_scratch_limit(elements, dtype),
              elements * itemsize(dtype) / 100 + (257 << 10));
  }
}

TEST(Tiling, GivesEveryElementToExactlyOneSlot) {
  for (const Batch batch : {Batch{4, 4}, Batch{1, 16}, Batch{8, 4}}) {
    for (std::int64_t length = 1; length < 1200; length += 7) {
      const Tiling tiling({{length, {}}, {3, {}}}, batch, static_cast<int>(length % 6));
      std::vector<int> visits(3 * length);
      for (std::int64_t slot = 0; slot < tiling.slots(); ++slot) {
        const auto [run, first, share] = tiling.place(slot, batch);
        for (int i = 0; i < batch.size(); ++i) {
          const int position = i / batch.width * share.step + i % batch.width;
          if (position < share.remaining) ++visits.at(run * length + first + position);
        }
      }
      ASSERT_EQ(visits, std::vector<int>(3 * length, 1)) << length;
    }
  }
}

}  // namespace
}  // namespace warpfuse::cuda
