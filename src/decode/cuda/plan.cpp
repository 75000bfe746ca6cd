#include "decode/cuda/plan.hpp"

#include <algorithm>
#include <limits>

#include "cuda/tiling.hpp"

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

/// Whether each row of the array starts a pack of `width` adjacent elements.
template <int Rank>
bool starts_packs(const Array<Rank>& array, int width) {
  return array.strides[Rank - 1] == 1 &&
         reinterpret_cast<std::uintptr_t>(array.data) % (width * itemsize(array.dtype)) == 0 &&
         std::all_of(array.strides, array.strides + Rank - 1,
                     [&](std::int64_t stride) { return stride % width == 0; });
}

template <int Rank>
bool absent_or_packed(const Array<Rank>& array, int width) {
  return !array.given() || (starts_packs(array, width) && !array.negated);
}

Fetch fetch_for(const Cache& cache, int dim) {
  const auto holds = [&](int width) {
    return starts_packs(cache.values, width) && dim % width == 0;
  };
  const int pack = pack_width(cache.values.dtype);
  const bool adjacent = cache.pack_stride == pack;
  if (holds(pack) && cache.pack_stride % pack == 0)
    return adjacent ? Fetch::rows : Fetch::interleaved;
  return adjacent && holds(pack / 4) ? Fetch::words : Fetch::elements;
}

bool has_whole_tiles(const Attention& problem, Fetch keys, Fetch values) {
  const Placement& placement = problem.placement;
  const auto has_short_steps = [](const Cache& cache) {
    const std::int64_t bytes = cache.values.strides[2] * itemsize(cache.values.dtype);
    return std::abs(bytes) <= std::numeric_limits<int>::max() / kTileKeys;
  };
  return (placement.kind == Placement::Kind::own_row || placement.page_size % kTileKeys == 0) &&
         placement.cache_rows <= std::numeric_limits<int>::max() && moves_packs(keys) &&
         values == Fetch::rows && has_short_steps(problem.k_cache) &&
         has_short_steps(problem.v_cache);
}

bool has_packed_angles(const Attention& problem) {
  const Rotation& rotation = problem.rotation;
  if (rotation.channels == 0) return true;
  return (rotation.cos.dtype == DType::f32 || rotation.cos.dtype == problem.dtype) &&
         absent_or_packed(rotation.cos, 4) && absent_or_packed(rotation.sin, 4) &&
         (rotation.partner == 1
              ? rotation.channels % kPackChannels == 0
              : rotation.partner % kPackChannels == 0 && 2 * rotation.partner == rotation.channels);
}

bool has_packed_tokens(const Attention& problem, Fetch keys, Fetch values) {
  for (const Projection* source : {&problem.q, &problem.k, &problem.v}) {
    if (!absent_or_packed(source->values, kPackChannels) ||
        !absent_or_packed(source->bias, kPackChannels) || source->dequantise.given()) {
      return false;
    }
  }
  return problem.dtype != DType::f32 && has_packed_angles(problem) &&
         !problem.k_cache.values.negated && !problem.v_cache.values.negated && moves_packs(keys) &&
         moves_packs(values);
}

bool has_packed_out(const Attention& problem) {
  const Results& results = problem.results;
  return results.out.dtype == problem.dtype && absent_or_packed(results.out, 4) &&
         !results.shift.given() && problem.sizes.dim % 4 == 0;
}

Terms terms_of(const Attention& problem) {
  const Array<4>& mask = problem.scoring.mask;
  const Array<4>& bias = problem.scoring.bias;
  if (!mask.given() && !bias.given()) return Terms::none;
  const auto shared = [&](const Array<4>& array) {
    return (problem.sizes.tokens == 1 || array.strides[1] == 0) &&
           (problem.sizes.group() == 1 || array.strides[2] == 0);
  };
  return shared(mask) && shared(bias) ? Terms::by_key : Terms::by_score;
}

Plan unscheduled_plan(const Attention& problem) {
  const KernelShape shape = shape_for(problem);
  const Sizes& sizes = problem.sizes;
  const Scoring& scoring = problem.scoring;
  const auto chunks = static_cast<int>(ceil_div(sizes.queries_per_kv_head(), shape.queries()));
  const Fetch keys = fetch_for(problem.k_cache, sizes.dim);
  const Fetch values = fetch_for(problem.v_cache, sizes.dim);
  const Terms terms = terms_of(problem);
  Plan plan{.shape = shape,
            .fetch_keys = keys,
            .fetch_values = values,
            .whole_tiles = has_whole_tiles(problem, keys, values),
            .packed_tokens = has_packed_tokens(problem, keys, values),
            .terms = terms,
            .adjusts_scores =
                terms == Terms::by_score || scoring.softcap != 0 || scoring.alibi_slopes.given(),
            .packed_out = has_packed_out(problem),
            .mask_bytes = itemsize(scoring.mask.dtype),
            .mask_bits = significant_bits(scoring.mask.dtype),
            .group = sizes.group(),
            .queries = sizes.queries_per_kv_head(),
            .chunks = chunks,
            .units = sizes.batch * sizes.kv_heads,
            .by_group = SmallDivisor(sizes.group()),
            .by_chunks = SmallDivisor(chunks),
            .by_kv_heads = SmallDivisor(sizes.kv_heads)};
  plan.copies_queries = plan.packed_tokens && problem.k_cache.values.dtype == problem.dtype &&
                        !problem.q.bias.given() && problem.rotation.channels == 0;
  plan.plain = plan.whole_tiles && plan.packed_tokens && plan.packed_out && !plan.adjusts_scores;
  return plan;
}

void adopt(Plan& plan, const Attention& problem, Schedule schedule) {
  plan.schedule = schedule;
  plan.shared = shared_layout(problem, plan, schedule);
  plan.by_workers = SmallDivisor(std::max(schedule.workers, 1));
  plan.plain = plan.plain && schedule.warps == kMostWarps;
  plan.query_threads_log2 =
      std::min(ceil_log2(plan.shape.dim / 4),
               ceil_log2(schedule.warps * kWarp) - ceil_log2(plan.queries_in(0)));
}

}  // namespace

Plan plan_attention(const Attention& problem, DeviceTraits device) {
  Plan plan = unscheduled_plan(problem);
  adopt(plan, problem, schedule_for(problem, plan, device));
  return plan;
}

int tile_bytes(const Attention& problem, KernelShape shape) {
  return 2 * kTileKeys * shape.dim * itemsize(problem.k_cache.values.dtype);
}

SharedLayout shared_layout(const Attention& problem, const Plan& plan, Schedule schedule) {
  const KernelShape shape = plan.shape;
  const int queries = plan.queries_in(0);
  const int tile = tile_bytes(problem, shape);
  SharedLayout layout{};
  layout.appended = shape.queries() * shape.dim * itemsize(problem.dtype);
  layout.scouts_recalled =
      layout.appended + (problem.appends() ? tile / kTileKeys * problem.sizes.tokens : 0);
  layout.notes = layout.scouts_recalled + 16;
  layout.key_terms = layout.notes + queries * static_cast<int>(sizeof(QueryNotes));
  layout.mailbox =
      layout.key_terms + (plan.terms == Terms::by_key ? schedule.warps * kBufferedKeyTerms * 4 : 0);
  layout.inbox = layout.mailbox + 16;
  const int inbox_bytes = schedule.cluster_log2 > 0
                              ? queries * inbox_bytes_per_query(shape.dim, schedule.cluster_log2)
                              : 0;
  layout.warps = static_cast<int>(round_up(layout.inbox + inbox_bytes, 128));
  layout.per_warp =
      std::max(schedule.stages * tile,
               static_cast<int>(round_up(queries * result_pitch(shape.dim) * 4, 128)));
  layout.total = std::max(layout.warps + schedule.warps * layout.per_warp, schedule.claimed_bytes);
  return layout;
}

ScratchLayout scratch_layout(const Plan& plan, int dim) {
  if (plan.schedule.workers == 0) return {};
  const std::int64_t queries = 2 * plan.blocks() * plan.queries_in(0);
  const std::int64_t states = queries * round_up(dim, 4) * 4;
  const std::int64_t splits = states + queries * 8;
  return {states, splits, splits + plan.splits() * static_cast<std::int64_t>(sizeof(Split))};
}

int joining_lanes_log2(const Plan& plan) {
  return std::clamp(ceil_log2(ceil_div(plan.schedule.workers, plan.units) + 1) - 2, 0, kWarpLog2);
}

}  // namespace warpfuse::cuda::decoding
