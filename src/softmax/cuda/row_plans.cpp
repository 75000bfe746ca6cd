// Times in the comments are an H100's, for bf16 unless they say otherwise.
#include "softmax/cuda/row_plans.hpp"

#include <algorithm>

#ifndef TUNED
#define TUNED(name, value) (value)
#endif
namespace warpfuse::cuda {
namespace {

/// Threads on each multiprocessor below which a job is spread thinner, to shorten each one's work.
constexpr int kBusyThreads = 256;
constexpr int kSectorBytes = 32;
/// A strided thread's elements, over all of its walk.
constexpr int kElementsInAWalk = 64;

/// The smallest batch that has a kernel and holds `packs`.
Batch batch_for(const Rows& rows, int width, std::int64_t packs) {
  Batch batch{width, static_cast<int>(packs)};
  while (!has_kernel(rows.direction, rows.stored, batch)) ++batch.packs;
  return batch;
}

Batch largest_batch(const Rows& rows, int width) {
  Batch batch{width, kMostHeld};
  while (!has_kernel(rows.direction, rows.stored, batch)) --batch.packs;
  return batch;
}

/// The most even way for `teams` to cover a row, when each thread holds at most `most`.
RowPlan covering(const Rows& rows, std::int64_t packs, Batch most, Teams teams,
                 std::int64_t least_pieces = 1) {
  const std::int64_t pieces = std::max(least_pieces, ceil_div(packs, most.packs * teams.lanes()));
  const Batch batch = batch_for(rows, most.width, ceil_div(packs, pieces * teams.lanes()));
  return {.batch = batch,
          .teams = teams,
          .pieces = ceil_div(packs, batch.packs * teams.lanes()),
          .steps = kElementsInAWalk / batch.packs};
}

RowPlan along_rows(const Rows& rows, std::int64_t packs, Batch most, int least_lanes_log2,
                   DeviceTraits device) {
  const std::int64_t busy = std::int64_t{device.multiprocessors} * kBusyThreads;
  const int thin_lanes_log2 = std::min(ceil_log2(ceil_div(busy, rows.count)), ceil_log2(packs));
  const int lanes_log2 = TUNED(lanes, std::min(
      std::max({ceil_log2(ceil_div(packs, most.packs)), least_lanes_log2, thin_lanes_log2}), kBlockLog2));
  const std::int64_t thin_pieces =
      std::min<std::int64_t>({ceil_div(busy, rows.count * kBlock), device.largest_cluster, kPortableCluster});

  RowPlan plan = covering(rows, packs, most, {lanes_log2, 0}, packs > most.packs * kBlock ? thin_pieces : 1);
  plan.cluster = plan.pieces > 1 && plan.pieces <= device.largest_cluster;
  return plan;
}

/// A row too long for one block with few packs.
RowPlan hold_long_row(const Rows& rows, std::int64_t packs, DeviceTraits device) {
  const int width = pack_width(rows.stored);
  const auto holding = [&](int most) { return along_rows(rows, packs, {width, TUNED(most, most)}, kBlockLog2, device); };
  RowPlan plan = holding(kManyPacks);
  if (plan.reads_twice()) {
    const RowPlan larger = holding(largest_batch(rows, width).packs);
    return larger.reads_twice() ? plan : larger;
  }
  // Idle registers cost exponentials: [2048, 50257] takes 158 µs in 4 blocks of 8 packs, and 150 in
  // 5 of 5. Large clusters cost more: [1024, 131072] takes 197 in 8 of 8, and 208 in 13 of 5.
  const bool sparse = 100 * packs < 85 * plan.pieces * plan.batch.packs * kBlock;
  if (sparse && rows.direction == Direction::forward && width == 8) {
    const RowPlan tighter = holding(kFewPacks);
    if (tighter.cluster && tighter.pieces <= kPortableCluster) return tighter;
  }
  return plan;
}

}  // namespace

RowPlan hold_packs(const Rows& rows, std::int64_t packs, bool shifted, DeviceTraits device, int most) {
  const int width = pack_width(rows.stored);
  const bool forward = rows.direction == Direction::forward;
  const bool ragged = packs * width != rows.length;
  // Two lanes fill a sector. Four are needed if it may start anywhere.
  const int least_lanes_log2 = std::min(ceil_log2(packs), ragged && packs > 4 ? 2 : 1);
  RowPlan plan = packs > kFewPacks * kBlock && !rows.with_bias && !shifted
                     ? hold_long_row(rows, packs, device)
                     : along_rows(rows, packs, {width, TUNED(most, most)}, least_lanes_log2, device);

  const bool awaits_others = plan.cluster && forward && width == 8;
  const bool costly_start = rows.with_mask || rows.with_bias || (ragged && plan.pieces == 1);
  plan.steps = TUNED(steps, awaits_others ? 3 : static_cast<int>(ceil_div(costly_start ? 4 + width : 4, plan.batch.packs)));
  plan.prefetch = TUNED(pf, awaits_others || plan.batch.packs <= (forward && !ragged ? 3 : 2));
  return plan;
}

RowPlan hold_elements(const Rows& rows, DeviceTraits device) {
  const int sector_log2 = ceil_log2(kSectorBytes / itemsize(rows.stored));
  return along_rows(rows, rows.length, largest_batch(rows, 1),
                    rows.length <= tiny_row(rows.stored) ? 0 : sector_log2, device);
}

RowPlan hold_columns(const Rows& rows, std::int64_t side_by_side) {
  const Batch most = largest_batch(rows, 1);
  const int lanes_to_hold_log2 = ceil_log2(ceil_div(rows.length, most.packs));
  const auto lanes_log2_beside = [&](std::int64_t teams) {
    return kBlockLog2 - ceil_log2(std::min(teams, side_by_side));
  };
  // A sector of each line will do if that lets a block hold whole rows. Otherwise take two.
  const int sector = kSectorBytes / itemsize(rows.stored);
  const int lanes_log2 = TUNED(lanes, lanes_to_hold_log2 <= lanes_log2_beside(sector)
                             ? lanes_to_hold_log2
                             : lanes_log2_beside(std::max(2 * sector, 16)));
  return covering(rows, rows.length, most, {lanes_log2, lanes_log2 == 0 ? 0 : kBlockLog2 - lanes_log2});
}

}  // namespace warpfuse::cuda
