#include "decode/cuda/plan.hpp"

#include <algorithm>
#include <bit>

#include "cuda/tiling.hpp"
#include "decode/tokens.hpp"

namespace warpfuse::cuda::decoding {
namespace {

KernelShape shape_for(const Attention& problem) {
  KernelShape shape{std::max(64, 1 << ceil_log2(problem.sizes.dim)), 1};
  const int queries = std::min(problem.sizes.queries_per_kv_head(), kQueriesPerPartial);
  while (problem.dtype != DType::f32 && shape.queries() < queries &&
         shape.accumulators() < kMostAccumulators) {
    shape.query_tiles *= 2;
  }
  return shape;
}

/// Of keys and values together.
int tile_bytes(const Attention& problem, KernelShape shape) {
  return 2 * kTileKeys * shape.dim * itemsize(problem.k_cache.values.dtype);
}

SharedLayout shared_layout(const Attention& problem, KernelShape shape, Schedule schedule) {
  const int queries = std::min(problem.sizes.queries_per_kv_head(), shape.queries());
  const int tile = tile_bytes(problem, shape);
  SharedLayout layout{};
  layout.appended = shape.queries() * shape.dim * itemsize(problem.dtype);
  layout.notes = layout.appended + (problem.appends() ? tile : 0);
  layout.mailbox = layout.notes + queries * static_cast<int>(sizeof(QueryNotes));
  layout.inbox = layout.mailbox + 16;
  const int inbox_bytes = schedule.cluster_log2 > 0 ? queries * shape.dim / 4 * (16 + 8) : 0;
  layout.warps = static_cast<int>(round_up(layout.inbox + inbox_bytes, 128));
  layout.per_warp = std::max(schedule.stages * tile,
                             static_cast<int>(round_up(queries * (shape.dim + 4) * 4, 128)));
  layout.total = layout.warps + schedule.warps * layout.per_warp;
  return layout;
}

/// Whether the array's start, and its steps along the first three axes, are whole packs.
bool starts_packs(const Array<4>& array, int width) {
  return array.strides[3] == 1 &&
         reinterpret_cast<std::uintptr_t>(array.data) % (width * itemsize(array.dtype)) == 0 &&
         std::all_of(array.strides, array.strides + 3,
                     [&](std::int64_t stride) { return stride % width == 0; });
}

Fetch fetch_for(const Cache& cache, int dim) {
  const int width = pack_width(cache.values.dtype);
  if (!starts_packs(cache.values, width) || cache.pack_stride % width != 0 || dim % width != 0)
    return Fetch::elements;
  return cache.pack_stride == width ? Fetch::rows : Fetch::interleaved;
}

bool has_whole_tiles(const Attention& problem) {
  const Placement& placement = problem.placement;
  return (placement.kind == Placement::Kind::own_row || placement.page_size % kTileKeys == 0) &&
         fetch_for(problem.k_cache, problem.sizes.dim) != Fetch::elements &&
         fetch_for(problem.v_cache, problem.sizes.dim) == Fetch::rows;
}

bool can_pack(const Attention& problem) {
  const Results& results = problem.results;
  return results.out.dtype == problem.dtype && !results.out.negated && !results.shift.given() &&
         problem.sizes.dim % 4 == 0 && starts_packs(results.out, 4);
}

Schedule schedule_for(const Attention& problem, DeviceTraits device) {
  const KernelShape shape = shape_for(problem);
  const Sizes& sizes = problem.sizes;
  const std::int64_t chunks = ceil_div(sizes.queries_per_kv_head(), shape.queries());
  const std::int64_t teams = chunks * sizes.batch * sizes.kv_heads;
  const std::int64_t tiles =
      ceil_div(std::min(problem.capacity, problem.scoring.window + 2 * kTileKeys), kTileKeys);
  Schedule schedule{4, 2};
  while (shared_layout(problem, shape, schedule).total > device.shared_bytes * 3 / 4) {
    (schedule.stages > 1 ? schedule.stages : schedule.warps) /= 2;
  }
  while (2 << schedule.cluster_log2 <= device.largest_cluster &&
         teams << (schedule.cluster_log2 + 1) <= 2 * device.multiprocessors &&
         tiles > schedule.warps << schedule.cluster_log2) {
    ++schedule.cluster_log2;
  }
  if (tiles >> schedule.cluster_log2 > 64 && chunks <= device.multiprocessors) {
    schedule.cluster_log2 = 0;
    schedule.workers = std::min(2 * device.multiprocessors, kMaxPartials / 2) / chunks;
  }
  return schedule;
}

}  // namespace

Plan plan_with_schedule(const Attention& problem, Schedule schedule) {
  const KernelShape shape = shape_for(problem);
  const Sizes& sizes = problem.sizes;
  const Scoring& scoring = problem.scoring;
  const auto chunks = static_cast<int>(ceil_div(sizes.queries_per_kv_head(), shape.queries()));
  return {.shape = shape,
          .schedule = schedule,
          .shared = shared_layout(problem, shape, schedule),
          .fetch_keys = fetch_for(problem.k_cache, sizes.dim),
          .fetch_values = fetch_for(problem.v_cache, sizes.dim),
          .whole_tiles = has_whole_tiles(problem),
          .adjusts_scores = scoring.softcap != 0 || scoring.mask.given() || scoring.bias.given() ||
                            scoring.alibi_slopes.given(),
          .packed_out = can_pack(problem),
          .dense_tokens = has_dense_tokens(problem),
          .mask_bytes = itemsize(scoring.mask.dtype),
          .mask_bits = significant_bits(scoring.mask.dtype),
          .group = sizes.group(),
          .queries = sizes.queries_per_kv_head(),
          .chunks = chunks,
          .units = sizes.batch * sizes.kv_heads,
          .by_group = SmallDivisor(sizes.group()),
          .by_chunks = SmallDivisor(chunks),
          .by_kv_heads = SmallDivisor(sizes.kv_heads)};
}

Plan plan_attention(const Attention& problem, DeviceTraits device) {
  return plan_with_schedule(problem, schedule_for(problem, device));
}

ScratchLayout scratch_layout(const Plan& plan, int dim) {
  if (plan.schedule.workers == 0) return {};
  const std::int64_t queries = 2 * plan.blocks() * plan.queries_in(0);
  const std::int64_t states = queries * round_up(dim, 4) * 4;
  const std::int64_t splits = states + queries * 8;
  return {states, splits, splits + plan.splits() * static_cast<std::int64_t>(sizeof(Split))};
}

int joining_lanes_log2(const Plan& plan) {
  return std::clamp(ceil_log2(ceil_div(plan.schedule.workers, plan.units)) - 1, 0, kWarpLog2);
}

}  // namespace warpfuse::cuda::decoding
