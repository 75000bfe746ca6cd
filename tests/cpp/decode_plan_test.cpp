// GPU kernel choice for decode attention, which needs no GPU.
#include <gtest/gtest.h>

#include <array>
#include <random>

#include "core/message.hpp"
#include "cuda/tiling.hpp"
#include "decode/cuda/plan.hpp"

namespace warpfuse::cuda::decoding {
namespace {

constexpr DeviceTraits kHopper{
    .multiprocessors = 132, .hopper = true, .largest_cluster = 16, .shared_bytes = 227 << 10};
constexpr DeviceTraits kAmpere{.multiprocessors = 108, .hopper = false, .shared_bytes = 163 << 10};
constexpr DeviceTraits kLeastShared{
    .multiprocessors = 28, .hopper = false, .shared_bytes = 99 << 10};
constexpr DeviceTraits kWidest{.multiprocessors = 188, .hopper = false, .shared_bytes = 99 << 10};

/// Plans never read the data.
template <int Rank>
Array<Rank> dense(DType dtype, const std::array<std::int64_t, Rank>& shape) {
  alignas(16) static std::array<std::byte, 16> somewhere;
  Array<Rank> array{{somewhere.data(), dtype}};
  std::int64_t stride = 1;
  for (int axis = Rank - 1; axis >= 0; stride *= shape[axis--]) array.strides[axis] = stride;
  return array;
}

Attention step(Sizes sizes, int capacity, DType dtype = DType::bf16, DType cached = DType::bf16) {
  const Cache cache{dense<4>(cached, {sizes.batch, sizes.kv_heads, capacity, sizes.dim}),
                    pack_width(cached)};
  const Array<4> queries = dense<4>(dtype, {sizes.batch, sizes.tokens, sizes.heads, sizes.dim});
  const Array<4> tokens = dense<4>(dtype, {sizes.batch, sizes.tokens, sizes.kv_heads, sizes.dim});
  return {.sizes = sizes,
          .capacity = capacity,
          .dtype = dtype,
          .lengths = dense<1>(DType::i32, {sizes.batch}),
          .k_cache = cache,
          .v_cache = cache,
          .placement = {.cache_rows = sizes.batch},
          .q = {queries},
          .k = {tokens},
          .v = {tokens},
          .scoring = {.scale = 1},
          .results = {queries}};
}

Attention random_step(std::mt19937& random) {
  const auto up_to = [&](int log2) {
    return 1 + static_cast<int>(random() % (1U << random() % (log2 + 1)));
  };
  const int kv_heads = up_to(5);
  const Sizes sizes{up_to(12), up_to(4), kv_heads * up_to(8), kv_heads,
                    8 * up_to(5) - (up_to(2) == 4 ? 1 : 0)};
  const DType dtype = random() % 3 == 0 ? DType::f32 : DType::bf16;
  Attention problem = step(sizes, up_to(30), dtype, random() % 3 == 0 ? DType::i8 : dtype);
  if (random() % 3 == 0) problem.scoring.softcap = 30;
  if (random() % 3 == 0) problem.scoring.mask = dense<4>(DType::boolean, {1, 1, 1, 1});
  if (random() % 2 == 0) problem.scoring.mask.strides[1] = problem.scoring.mask.strides[2] = 0;
  if (random() % 4 == 0) problem.scoring.window = up_to(14);
  return problem;
}

TEST(DecodePlan, FitsTheDeviceAndTheDescribedScratch) {
  std::mt19937 random(4);  // NOLINT(cert-msc*)
  for (int trial = 0; trial < 20000; ++trial) {
    const Attention problem = random_step(random);
    for (const DeviceTraits device : {kHopper, kAmpere, kLeastShared, kWidest}) {
      SCOPED_TRACE(message("trial ", trial, " on ", device.multiprocessors, " multiprocessors"));
      const Plan plan = plan_attention(problem, device);
      const Schedule& schedule = plan.schedule;
      ASSERT_LE(plan.shared.total, device.shared_bytes);
      ASSERT_LE(1 << schedule.cluster_log2, device.largest_cluster);
      ASSERT_TRUE(schedule.stages >= 1 && schedule.stages <= kMostStages);
      ASSERT_TRUE(schedule.warps == kMostWarps || (schedule.warps >= 1 && !plan.plain));
      ASSERT_TRUE(schedule.workers == 0 || schedule.cluster_log2 == 0);
      ASSERT_TRUE(!schedule.scouts ||
                  (device.hopper && plan.plain && plan.blocks() <= device.multiprocessors &&
                   plan.shape.suits_scouts(itemsize(problem.k_cache.values.dtype))));
      ASSERT_LE(plan.queries_in(0) << plan.query_threads_log2, schedule.warps * kWarp);
      ASSERT_LE(scratch_layout(plan, problem.sizes.dim).total,
                scratch_limit(plan.queries, problem.sizes.dim));
    }
  }
}

TEST(DecodePlan, WorkersNeverCountPast31Bits) {
  EXPECT_GT(plan_attention(step({8, 1, 8, 1, 64}, 1 << 30), kHopper).schedule.workers, 0);
  EXPECT_EQ(plan_attention(step({32, 1, 8, 1, 64}, 1 << 30), kHopper).schedule.workers, 0);
}

TEST(DecodePlan, RowsThatMayGrowLongAreSplitByTheirLengths) {
  for (const DeviceTraits device : {kHopper, kAmpere}) {
    const Plan plan = plan_attention(step({64, 1, 32, 8, 128}, 16384), device);
    // Two blocks to a multiprocessor, less any that would straddle the 512 units.
    EXPECT_EQ(plan.schedule.workers, device.hopper ? 256 : 216);
  }
}

TEST(DecodePlan, WorkersShareEqualRowsWithoutStraddlingUnits) {
  for (const int batch : {2, 4, 16, 32, 64}) {
    const Plan plan = plan_attention(step({batch, 1, 32, 8, 128}, 1 << 16), kHopper);
    const int workers = plan.schedule.workers;
    ASSERT_GT(workers, 0) << batch;
    EXPECT_EQ(std::max(workers, plan.units) % std::min(workers, plan.units), 0) << batch;
  }
}

TEST(DecodePlan, ScoutsLeaveRoomForOneMoreBlock) {
  for (const Attention& problem : {step({16, 1, 32, 8, 128}, 1024), step({8, 1, 32, 8, 128}, 1024),
                                   step({16, 1, 32, 8, 128}, 1 << 16)}) {
    const Plan plan = plan_attention(problem, kHopper);
    EXPECT_TRUE(plan.schedule.scouts);
    EXPECT_EQ(kHopper.shared_bytes / plan.shared.total, 2);
  }
}

TEST(DecodePlan, ScoutsTakeTheRegistersOfASecondBlockButNotOfThePredecessor) {
  constexpr int kRegisters = 1 << 16;
  for (int each = 88; each <= 168; each += 8) {
    const int threads = threads_with_scouts(each);
    EXPECT_GT(2 * threads * each, kRegisters) << each;
    EXPECT_LE((threads + kMostWarps * kWarp) * each, kRegisters) << each;
  }
}

TEST(DecodePlan, WavesOfShortRowsHaveThreeBlocksOnAMultiprocessor) {
  const Plan plan = plan_attention(step({256, 1, 32, 8, 128}, 64), kHopper);
  EXPECT_EQ(kHopper.shared_bytes / plan.shared.total, 3);
}

TEST(DecodePlan, CachesMoveInTheWidestUnitsThatTheyAreAlignedTo) {
  const auto fetch = [](int dim, DType cached) {
    return plan_attention(step({4, 1, 8, 8, dim}, 1024, DType::f16, cached), kHopper).fetch_keys;
  };
  EXPECT_EQ(fetch(104, DType::f16), Fetch::rows);
  EXPECT_EQ(fetch(104, DType::i8), Fetch::words);
  EXPECT_EQ(fetch(102, DType::f16), Fetch::words);
  EXPECT_EQ(fetch(102, DType::i8), Fetch::elements);
  EXPECT_EQ(fetch(101, DType::f16), Fetch::elements);
}

TEST(DecodePlan, ShortRowsAndWindowsTakeOneKernel) {
  Attention windowed = step({4, 1, 32, 8, 128}, 1 << 20);
  windowed.scoring.window = 1024;
  for (const Attention& problem : {step({1, 1, 32, 8, 128}, 1024), windowed}) {
    const Plan plan = plan_attention(problem, kHopper);
    EXPECT_EQ(scratch_layout(plan, 128).total, 0);
    EXPECT_GE(plan.blocks(), 64);
  }
}

TEST(DecodePlan, UsualLayoutsArePlain) {
  const Sizes sizes{4, 1, 32, 8, 96};
  const auto paged = [&](int page_size) {
    Attention problem = step(sizes, 1024);
    problem.placement = {.kind = Placement::Kind::pages, .page_size = page_size, .cache_rows = 100};
    return problem;
  };
  Attention interleaved = step(sizes, 1024);
  interleaved.k_cache.values.strides[2] = 8;
  interleaved.k_cache.pack_stride = 8192;
  const auto masked = [&](std::int64_t head_stride) {
    Attention problem = step(sizes, 1024);
    problem.scoring.mask = dense<4>(DType::boolean, {4, 1, 1, 1024});
    problem.scoring.mask.strides[2] = head_stride;
    return problem;
  };
  for (const Attention& problem :
       {step(sizes, 1024), masked(0), step(sizes, 1024, DType::f16, DType::f8e4m3), paged(16),
        interleaved}) {
    EXPECT_TRUE(plan_attention(problem, kHopper).plain);
  }
  EXPECT_FALSE(plan_attention(masked(1024), kHopper).plain);
  EXPECT_FALSE(plan_attention(paged(8), kHopper).plain);
}

}  // namespace
}  // namespace warpfuse::cuda::decoding
