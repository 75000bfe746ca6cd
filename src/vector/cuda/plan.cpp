#include "vector/cuda/plan.hpp"

#include <cstdlib>
#include <utility>

#include "cuda/dense_rows.hpp"

namespace warpfuse::cuda {
namespace {

using vector::Elementwise;
using vector::Gather;
using vector::Reduction;
using vector::Scan;

/// Threads on each multiprocessor that keep the memory busy.
constexpr std::int64_t kBusyThreads = 1024;
/// A lane merges with its team once, so given the choice it first takes this many batches.
constexpr int kBatchesPerMerge = 4;

// The figures below are for an H100.

/// Many short blocks even out the end of a launch: inner c64 [128, 2^19] takes 348 µs in 8 blocks
/// a multiprocessor and 340 µs in 64.
constexpr std::int64_t kMostBlocksPerMultiprocessor = 64;
/// A small input is best served by one wave: inner c64 [2^20] takes 8.2 µs in 2 and 9.1 µs in 4.
constexpr std::int64_t kLeastBlocksPerMultiprocessor = 2;
/// One block merges a row's splits: sum f32 [2^26] takes 88 µs with 2048 of them and 93 µs with
/// 4224.
constexpr std::int64_t kMostSplits = 2048;
/// Up to 0.6 µs slower on the device at this many batches a lane, a cluster spares the host a
/// launch and an allocation, which cost it more.
constexpr std::int64_t kClusterBatches = 2;
/// A scan of 2^26 floats takes 205 µs without fetching ahead, 191 µs at 4 MB and 200 µs at 8 MB.
constexpr std::int64_t kPrefetchBytesPerMultiprocessor = 24 << 10;
/// Reading this much twice is cheaper than waiting on a look-back.
constexpr std::int64_t kRereadBytesPerMultiprocessor = 64 << 10;
/// f32 [64, 2^15] takes 6.9 µs in clusters and 8.5 with totals first; twice the rows, 12.1 and 10.
constexpr std::int64_t kClusteredTilesPerMultiprocessor = 2;
/// Scans of 2^25 floats in rows of 63 take 91 µs through shared memory, and 99 in lanes; rows of
/// 100, 96 and 91.
constexpr std::int64_t kLongestDenseRow = 64;
constexpr std::int64_t kLeastTurnedSide = 16;

std::int64_t busy_threads(DeviceTraits device) { return device.multiprocessors * kBusyThreads; }

struct PackedOperand {
  const Operand& operand;
  int slot;
  DType dtype;
};

/// If all the operands can move in packs of `width` along `run`, and are aligned alike wherever
/// `rows` and `runs` place it: the leads that they share. The first is in slot 0.
std::optional<Leads> shared_leads(std::initializer_list<PackedOperand> operands, int width,
                                  const Dim& run, const Loop& rows, const Loop& runs = {}) {
  if (run.size < width || std::max(rows.size(), runs.size()) > kPackedRank) return std::nullopt;
  Loop dims = rows;
  for (const Dim& dim : runs) dims.push_back(dim);
  const Leads leads = Leads::of(operands.begin()->operand, width, dims);
  for (const PackedOperand& each : operands) {
    const auto steps_alike = [&](const Dim& dim) {
      return (dim.strides[each.slot] - dim.strides[0]) % width == 0;
    };
    if (each.operand.dtype != each.dtype || each.operand.negated || run.strides[each.slot] != 1 ||
        lead_of(each.operand, width) != leads.first ||
        !std::all_of(dims.begin(), dims.end(), steps_alike)) {
      return std::nullopt;
    }
  }
  return leads;
}

std::optional<Leads> packed_leads(const Reduction& problem) {
  const DType stored = problem.x.dtype;
  if (!has_packed_kernel(stored, problem.compute, problem.sums())) return std::nullopt;
  const auto leads_of = [&](std::initializer_list<PackedOperand> operands) {
    return shared_leads(operands, packed_batch(stored).width, problem.reduced[0], problem.kept,
                        outer_dims(problem.reduced));
  };
  const PackedOperand x{problem.x, Reduction::kX, stored};
  const PackedOperand y{problem.y, Reduction::kY, stored};
  if (problem.kind == Reduction::Kind::weighted_dot)
    return leads_of({x, y, {problem.w, Reduction::kW, real_dtype(stored)}});
  return problem.kind == Reduction::Kind::dot ? leads_of({x, y}) : leads_of({x});
}

/// Idle lanes cost as many instructions as busy ones. So a run that would leave a quarter of them
/// idle takes fewer, in more rounds: abs_max_loc of 2^25 floats in rows of 257 takes 55 µs, not 91.
int least_packed_lanes_log2(std::int64_t length, Batch batch) {
  const std::int64_t batches = ceil_div(length, batch.size());
  if (4 * length < 3 * (std::int64_t{batch.size()} << ceil_log2(batches)))
    return batches <= 6 ? 1 : 2;
  // 16-bit rows are short of instructions, and a lane's merges are many of them.
  return batch.width == 8 ? 3 : kWarpLog2;
}

Teams choose_teams(const Reduction& problem, const Loop& runs, Batch batch, DeviceTraits device) {
  const std::int64_t rows = iteration_count(problem.kept);
  const std::int64_t batches =
      ceil_div(runs[0].size, batch.size()) * iteration_count(outer_dims(runs));
  const bool columns = problem.along_columns();

  // A warp must read neighbours in memory: lanes of one row, or else one lane of neighbouring rows.
  const int most =
      kBlockLog2 - (columns ? std::min(ceil_log2(problem.kept[0].size), kWarpLog2) : 0);
  const int least = columns           ? 0
                    : batch.width > 1 ? least_packed_lanes_log2(runs[0].size, batch)
                                      : kWarpLog2;
  int lanes_log2 = std::min(ceil_log2(batches), most);
  while (lanes_log2 > least && batches < (kBatchesPerMerge << lanes_log2) &&
         (rows << (lanes_log2 - 1)) >= 2 * busy_threads(device)) {
    --lanes_log2;
  }
  return {lanes_log2, columns ? kBlockLog2 - lanes_log2 : 0};
}

std::int64_t useful_splits(std::int64_t row_blocks, std::int64_t batches_per_lane,
                           DeviceTraits device) {
  // Merging splits takes about as long as another batch or two.
  if (batches_per_lane <= 2) return 1;
  const std::int64_t least = device.multiprocessors * kLeastBlocksPerMultiprocessor / row_blocks;
  const std::int64_t most = device.multiprocessors * kMostBlocksPerMultiprocessor / row_blocks;
  const std::int64_t wanted = std::clamp(batches_per_lane / kBatchesPerMerge, least, most);
  return std::clamp<std::int64_t>(wanted, 1, std::min(batches_per_lane, kMostSplits));
}

/// Below these sizes a row costs more to find than to read. Rows that lie end to end qualify less
/// readily, because a thread then reads them in strides and relies on the L1 cache.
bool is_short(std::int64_t length, DType stored, const Dim& neighbours, bool along_columns) {
  return neighbours.size >= kWarp && length * itemsize(stored) <= (along_columns ? 48 : 24);
}

}  // namespace

bool has_short_rows(const Reduction& problem) {
  return problem.reduced.size() == 1 && is_short(problem.reduced[0].size, problem.x.dtype,
                                                 problem.kept[0], problem.along_columns());
}

ReductionPlan plan_reduction(const Reduction& problem, int state_bytes, DeviceTraits device) {
  const std::optional<Leads> packed = packed_leads(problem);
  const Leads leads = packed.value_or(Leads{});
  const Batch batch = packed ? packed_batch(problem.x.dtype) : strided_batch(problem.compute);
  Loop runs = problem.reduced;
  runs[0].size += leads.most;
  const Teams teams = choose_teams(problem, runs, batch, device);
  const Tiling tiling(runs, batch, teams.lanes_log2);

  const std::int64_t rows = iteration_count(problem.kept);
  const std::int64_t row_blocks = ceil_div(rows, teams.per_block());
  const std::int64_t batches_per_lane =
      std::max<std::int64_t>(ceil_div(tiling.slots(), teams.lanes()), 1);
  std::int64_t splits = useful_splits(row_blocks, batches_per_lane, device);
  const bool cluster =
      device.hopper && batches_per_lane <= kPortableCluster * kClusterBatches &&
      row_blocks * std::min<std::int64_t>(splits, kPortableCluster) <= device.multiprocessors;
  const std::int64_t affordable =
      vector::reduction_scratch_limit(rows * iteration_count(problem.reduced)) /
      (rows * state_bytes);
  splits = std::clamp<std::int64_t>(cluster ? kPortableCluster : affordable, 1, splits);
  // The fewest that finish as soon.
  splits = ceil_div(batches_per_lane, ceil_div(batches_per_lane, splits));

  return {.packed = packed.has_value(),
          .leads = leads,
          .teams = teams,
          .tiling = tiling,
          .splits = static_cast<int>(splits),
          .cluster = cluster && splits > 1,
          .blocks = row_blocks * splits,
          .scratch_bytes = cluster || splits == 1 ? 0 : rows * splits * state_bytes};
}

namespace {

/// With leads if the scan is to be packed.
ScanPlan plan_scan_of_rows(const Scan& problem, std::optional<Leads> packed, DeviceTraits device) {
  const DType stored = problem.x.dtype;
  const DType result = packed_scan_result(stored, problem.compute);
  const int width = packed ? pack_width(result) : 1;
  const Leads leads = packed.value_or(Leads{});
  const std::int64_t rows = iteration_count(problem.rows);
  const std::int64_t length = problem.axis.size + leads.most;
  const int carry_bytes = itemsize(wide_dtype(problem.compute));
  ScanPlan plan{ScanPlan::Route::walk, packed.has_value(), leads, 1, length, 0, 0, 0, 0};

  if (!packed && is_short(length, stored, problem.rows[0], problem.along_columns())) {
    plan.route = ScanPlan::Route::short_rows;
    return plan;
  }

  // Enough neighbouring rows to fill a 32-byte sector: a thread each.
  if (problem.along_columns() &&
      (problem.rows[0].size * itemsize(stored) >= 32 || length <= kWarp)) {
    // Segments cost a first pass for their totals, so they are only for rows too few to fill the
    // chip.
    if (rows < busy_threads(device) / 4) {
      const std::int64_t shortest = 256 * carry_bytes / itemsize(stored);
      plan.piece_length = std::max(ceil_div(length, 2 * busy_threads(device) / rows), shortest);
      plan.pieces = ceil_div(length, plan.piece_length);
      plan.scratch_bytes = rows * (plan.pieces - 1) * carry_bytes;
    }
    return plan;
  }

  const std::int64_t walker_batches =
      ceil_div(length, scan_batch(width, problem.compute, false).size());
  const std::int64_t tile = std::int64_t{kBlock} * scan_batch(width, problem.compute, true).size();
  const bool fills_chip = rows * kWarp >= busy_threads(device);
  if (walker_batches <= 2 * kWarp || (fills_chip && length < 4 * tile)) {
    plan.lanes_log2 = std::min(
        ceil_log2(std::max(walker_batches, std::min<std::int64_t>(ceil_div(length, width), 2))),
        kWarpLog2);
    return plan;
  }

  // On either route, no one needs the last tile's total.
  plan.piece_length = tile;
  plan.pieces = ceil_div(length, tile);
  if (plan.pieces > 1 && plan.pieces <= device.largest_cluster &&
      rows * plan.pieces <= kClusteredTilesPerMultiprocessor * device.multiprocessors) {
    plan.route = ScanPlan::Route::cluster;
    return plan;
  }
  if (plan.pieces <= kBlock &&
      rows * length * itemsize(stored) <= device.multiprocessors * kRereadBytesPerMultiprocessor) {
    plan.route = ScanPlan::Route::totals_first;
    plan.scratch_bytes = rows * (plan.pieces - 1) * carry_bytes;
    return plan;
  }
  plan.route = ScanPlan::Route::look_back;
  plan.prefetch_distance = static_cast<int>(
      ceil_div(device.multiprocessors * kPrefetchBytesPerMultiprocessor, tile * itemsize(result)));
  for (std::int64_t nodes = plan.pieces - 1; nodes > 0; nodes >>= kLookBackLog2)
    plan.look_back_nodes += nodes;
  plan.scratch_bytes = rows * plan.look_back_nodes * 2 * carry_bytes;
  return plan;
}

}  // namespace

ScanPlan plan_scan(const Scan& problem, DeviceTraits device) {
  const DType stored = problem.x.dtype;
  const DType result = packed_scan_result(stored, problem.compute);
  const int width = pack_width(result);
  const bool has_kernel = has_packed_kernel(stored, problem.compute, /*sums=*/true);
  std::optional<Leads> leads;
  if (has_kernel) {
    leads = shared_leads({{problem.x, Scan::kX, stored}, {problem.out, Scan::kOut, result}}, width,
                         problem.axis, problem.rows);
  }

  const std::int64_t length = problem.axis.size;
  if (length <= kLongestDenseRow &&
      has_dense_rows(problem.axis, problem.rows, Scan::kOperands, device)) {
    const bool packed = has_kernel && starts_a_pack(problem.x, stored, width) &&
                        starts_a_pack(problem.out, result, width);
    return {ScanPlan::Route::dense_rows, packed, {}, 1, length, 0, 0, 0, 0};
  }

  // A reduction cuts all rows into pieces at the same places, which leads would move.
  const ScanPlan plan = plan_scan_of_rows(problem, leads, device);
  return plan.totals_pieces() && plan.leads.most > 0
             ? plan_scan_of_rows(problem, std::nullopt, device)
             : plan;
}

bool packs(const Elementwise& problem) {
  const DType stored = problem.x.dtype;
  const auto are_aligned = [&](std::initializer_list<PackedOperand> operands) {
    const std::optional<Leads> leads = shared_leads(operands, packed_batch(stored).width,
                                                    problem.loop[0], outer_dims(problem.loop));
    return leads && leads->most == 0;
  };
  if (problem.kind == Elementwise::Kind::copy ||
      !has_packed_kernel(stored, problem.compute, /*sums=*/false)) {
    return false;
  }
  const PackedOperand x{problem.x, Elementwise::kX, stored};
  if (problem.kind == Elementwise::Kind::squared_norm)
    return are_aligned({{problem.out, Elementwise::kOut, real_dtype(stored)}, x});
  return problem.loop[0].strides[Elementwise::kFactor] == 0 &&
         are_aligned(
             {{problem.out, Elementwise::kOut, stored}, x, {problem.y, Elementwise::kY, stored}});
}

std::optional<TurnedMap> plan_turned(const Elementwise& problem) {
  TurnedMap plan{folded_in_memory_order(problem.loop, 1)};
  Loop& loop = plan.loop;
  const auto step = [&](int slot, int d) { return std::abs(loop[d].strides[slot]); };
  int across = 0;
  for (int slot = Elementwise::kX; slot < Elementwise::kOperands && across == 0; ++slot) {
    for (int d = 1; d < loop.size(); ++d) {
      if (step(slot, d) != 0 && step(slot, d) < step(slot, across)) across = d;
    }
  }
  // Tiles that are mostly empty gain nothing, and the L1 cache serves so few lines well enough.
  if (across == 0 || std::min(loop[0].size, loop[across].size) < kLeastTurnedSide)
    return std::nullopt;
  std::swap(loop[1], loop[across]);
  for (int slot = Elementwise::kX; slot < Elementwise::kOperands; ++slot) {
    if (step(slot, 1) != 0 && step(slot, 1) < step(slot, 0)) plan.turned_slots |= 1U << slot;
  }
  return plan;
}

Gather widened(Gather problem) {
  const auto pairs_up = [&problem] {
    const Dim& run = problem.loop[0];
    const auto is_even = [](const Dim& dim) {
      return dim.strides[Gather::kOut] % 2 == 0 && dim.strides[Gather::kX] % 2 == 0;
    };
    const auto addresses =
        reinterpret_cast<std::uintptr_t>(problem.x) | reinterpret_cast<std::uintptr_t>(problem.out);
    return run.size % 2 == 0 && run.strides == Offsets{1, 1, 0} && !problem.flip.any() &&
           addresses % (std::uintptr_t{2} * problem.element_bytes) == 0 &&
           std::all_of(problem.loop.begin() + 1, problem.loop.end(), is_even) &&
           std::all_of(problem.source.begin(), problem.source.end(), is_even);
  };
  while (problem.element_bytes < kPackBytes && pairs_up()) {
    const Dim run = problem.loop[0];
    for (Loop* loop : {&problem.loop, &problem.source}) {
      for (Dim& dim : *loop) {
        dim.strides[Gather::kOut] /= 2;
        dim.strides[Gather::kX] /= 2;
      }
    }
    problem.loop[0] = {run.size / 2, run.strides};
    problem.element_bytes *= 2;
  }
  return problem;
}

}  // namespace warpfuse::cuda
