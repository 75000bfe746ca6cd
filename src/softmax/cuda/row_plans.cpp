// Times in the comments are an H100's, for bf16 unless they say otherwise.
#include "softmax/cuda/row_plans.hpp"

#include <algorithm>

namespace warpfuse::cuda {
namespace {

/// Threads on each multiprocessor below which a job is spread thinner, to shorten each one's work.
constexpr int kBusyThreads = 256;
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
  const int lanes_log2 = std::min(
      std::max({ceil_log2(ceil_div(packs, most.packs)), least_lanes_log2, thin_lanes_log2}),
      kBlockLog2);
  const auto thin_pieces = std::min<std::int64_t>(
      {ceil_div(busy, rows.count * kBlock), device.largest_cluster, kPortableCluster});

  RowPlan plan =
      covering(rows, packs, most, {lanes_log2, 0}, packs > most.packs * kBlock ? thin_pieces : 1);
  plan.cluster = plan.pieces > 1 && plan.pieces <= device.largest_cluster;
  return plan;
}

bool is_ragged(const Rows& rows, std::int64_t packs) {
  return packs * pack_width(rows.stored) != rows.length;
}

/// The packs that a thread should get through in its walk. More of them spread the cost of its
/// start, but leave the device idle for longer at the end.
int packs_in_a_walk(const Rows& rows, const RowPlan& plan, bool ragged) {
  // [301, 4, 301, 301] with a mask and a bias: 184 µs for 5 packs, 155 for 15, 163 for 40.
  if (ragged && plan.pieces == 1) return itemsize(rows.stored) == 2 ? 12 : 8;
  // [128, 8, 256, 256] with both: 101 µs for 4, 93 for 8, 97 for 16. Plain, 4 are the fastest.
  return rows.with_mask || rows.with_bias || plan.batch.packs == 1 ? 8 : 4;
}

RowPlan packed(const Rows& rows, std::int64_t packs, int most, int least_lanes_log2,
               DeviceTraits device) {
  RowPlan plan = along_rows(rows, packs, {pack_width(rows.stored), most}, least_lanes_log2, device);
  const bool forward = rows.direction == Direction::forward;
  if (plan.cluster && forward && itemsize(rows.stored) == 2) {
    // Memory would idle while the cluster computes. [1024, 131072]: 186 µs, and 205 without.
    plan.steps = 3;
    plan.prefetch = true;
    return plan;
  }
  const bool ragged = is_ragged(rows, packs);
  plan.steps = static_cast<int>(ceil_div(packs_in_a_walk(rows, plan, ragged), plan.batch.packs));
  // [2097152, 32] in 2 packs: 90 µs, and 94 without. With more in flight it only crowds the L2.
  plan.prefetch = forward ? plan.batch.packs <= 3 && !ragged : plan.batch.packs <= 2;
  return plan;
}

/// A row too long for one block with few packs.
RowPlan hold_long_row(const Rows& rows, std::int64_t packs, DeviceTraits device) {
  const auto holding = [&](int most) { return packed(rows, packs, most, kBlockLog2, device); };
  const RowPlan plan = holding(kManyPacks);
  if (plan.reads_twice()) {
    const RowPlan larger = holding(largest_batch(rows, plan.batch.width).packs);
    return larger.reads_twice() ? plan : larger;
  }
  // Idle registers cost exponentials: [2048, 50257] takes 161 µs in 4 blocks of 8 packs, and 147 in
  // 5 of 5. Large clusters cost more: [1024, 131072] takes 186 in 8 of 8, and 213 in 13 of 5.
  const bool sparse = 100 * packs < 85 * plan.pieces * plan.batch.packs * kBlock;
  if (sparse && rows.direction == Direction::forward && itemsize(rows.stored) == 2) {
    const RowPlan tighter = holding(few_packs(rows.direction));
    if (tighter.cluster && tighter.pieces <= kPortableCluster) return tighter;
  }
  return plan;
}

}  // namespace

RowPlan hold_packs(const Rows& rows, std::int64_t packs, bool shifted, DeviceTraits device) {
  const int few = few_packs(rows.direction);
  return ceil_div(packs, kBlock) > few && !rows.with_bias && !shifted
             ? hold_long_row(rows, packs, device)
             : hold_few_packs(rows, packs, few, device);
}

RowPlan hold_few_packs(const Rows& rows, std::int64_t packs, int most, DeviceTraits device) {
  // Two lanes fill a sector, but four are faster if the row has work for them. f32 [4096, 8, 32,
  // 32] with a mask and a bias: 92 µs, and 99 with two.
  const int most_for_two = is_ragged(rows, packs) ? 4 : 6;
  const int least_lanes_log2 = packs > most_for_two ? 2 : std::min(ceil_log2(packs), 1);
  return packed(rows, packs, most, least_lanes_log2, device);
}

RowPlan hold_elements(const Rows& rows, DeviceTraits device) {
  const int sector_log2 = ceil_log2(kSectorBytes / itemsize(rows.stored));
  const int least_lanes_log2 =
      rows.length <= tiny_row(rows.stored) ? 0 : std::min(ceil_log2(rows.length) - 3, sector_log2);
  return along_rows(rows, rows.length, largest_batch(rows, 1), least_lanes_log2, device);
}

RowPlan hold_columns(const Rows& rows, std::int64_t side_by_side) {
  const Batch most = largest_batch(rows, 1);
  const int lanes_to_hold_log2 = ceil_log2(ceil_div(rows.length, most.packs));
  const auto lanes_log2_beside = [&](std::int64_t teams) {
    return kBlockLog2 - ceil_log2(std::min(teams, side_by_side));
  };
  // A sector of each line will do if that lets a block hold whole rows. Otherwise take two.
  const int sector = kSectorBytes / itemsize(rows.stored);
  const int lanes_log2 = lanes_to_hold_log2 <= lanes_log2_beside(sector)
                             ? lanes_to_hold_log2
                             : lanes_log2_beside(std::max(2 * sector, 16));
  return covering(rows, rows.length, most,
                  {lanes_log2, lanes_log2 == 0 ? 0 : kBlockLog2 - lanes_log2});
}

}  // namespace warpfuse::cuda
