// The times beside these rules were measured on an H200, with the matrices of `warpfuse bench`.
#include "sparse/cuda/schedule.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "core/promotion.hpp"
#include "sparse/signs.hpp"

namespace warpfuse::sparse_family {
namespace {

using cuda::kBlock;
using cuda::kWarp;

constexpr std::int64_t kMultiprocessors = cuda::kPlannedMultiprocessors;
constexpr std::int64_t kMostPieceBytes = 64 << 20;
/// Up to this many items, a product with a vector waits on latency and not on memory.
constexpr std::int64_t kSmallWork = 1 << 21;
/// One block adds up a row this long in about the time of a second launch.
constexpr int kLongestWholeRow = 16384;
/// Teams of one size that multiply a vector must all be on the chip at once.
constexpr std::int64_t kMostTeamThreads = 1 << 17;
/// Half an H100's L2 cache, which keeps two copies of what every multiprocessor reads.
constexpr std::int64_t kCachedBytes = 24 << 20;
constexpr std::int64_t kAlwaysInL1Bytes = 64 << 10;
/// Each cacheful of terms costs a pass over the order. Three beat the misses, by 240 against 384
/// µs; six lose, by 987 against 555.
constexpr int kMostTermPasses = 3;

int computed_size(const Operand& out) { return itemsize(compute_dtype(out.dtype)); }

int power_of_two_in(std::int64_t least, int low, int high) {
  return static_cast<int>(std::bit_ceil<std::uint64_t>(std::clamp<std::int64_t>(least, low, high)));
}

/// A product of sizes, for comparing with a threshold.
std::int64_t saturated(std::int64_t a, std::int64_t b) {
  return static_cast<std::int64_t>(std::min(static_cast<double>(a) * static_cast<double>(b), 1e18));
}

std::int64_t x_bytes(const RowProduct& product) {
  return saturated(product.rows.column_count, saturated(product.width, itemsize(product.x.dtype)));
}

Slicing slicing(std::int64_t width, DType dtype, bool packed, int most_lanes, int least_lanes = 1) {
  const int per_lane = packed ? cuda::pack_width(dtype) : 1;
  const int lanes = power_of_two_in(ceil_div(width, per_lane), least_lanes, most_lanes);
  const int slice_width = lanes * per_lane;
  return {packed, ceil_log2(lanes), slice_width, ceil_div(width, slice_width)};
}

void slice(RowSchedule& plan, int most_lanes) {
  const RowProduct& product = plan.product;
  plan.slices = slicing(product.width, product.out.dtype, plan.x.packed, most_lanes);
  plan.panels = plan.slices.count * iteration_count(product.batch);
}

/// Gathers that hit the L1 cache leave a block waiting on its own arrays. Those that miss want a
/// larger cache (R-MAT: 236 against 270 µs), and what is prefetched pushes x out of the L2.
void suit_large_vector_product(RowSchedule& plan, std::int64_t work) {
  const RowProduct& product = plan.product;
  const bool is_banded = product.rows.columns.width == 2;
  const bool is_planned = product.cuts != nullptr;
  plan.looks_ahead = is_banded && !product.order.given();
  // Several shares to a block, while that leaves blocks enough to fill the chip.
  plan.shares_per_block =
      static_cast<int>(plan.looks_ahead ? clamped(work >> 20, 1, kMostSharesPerBlock)
                                        : clamped(work >> 22, 1, is_banded || !is_planned ? 4 : 2));
  plan.wants_cache = !is_banded && plan.terms_at_once == 0;
  if (plan.wants_cache && computed_size(product.out) > 4) plan.threads = kBlock / 2;
}

void share_vector_product(RowSchedule& plan, std::int64_t items, int unit) {
  const std::int64_t longest = plan.product.longest_row;
  const std::int64_t work = saturated(items, plan.panels);
  const int most_threads = computed_size(plan.product.out) <= 4 ? 1024 : 256;
  const bool small = work <= kSmallWork;
  plan.threads = power_of_two_in(work / (2 * kMultiprocessors * kGroup), 64, kBlock);
  if (small && longest <= kLongestWholeRow) {
    plan.threads = power_of_two_in(longest / (2 * kGroup), plan.threads, most_threads);
  }
  if (!small) suit_large_vector_product(plan, work);
  // 32,768 random rows of 256 take an H100 29 µs if the L1 cache has room for x, and otherwise 52.
  if (!plan.product.window.follows_diagonal && x_bytes(plan.product) > kAlwaysInL1Bytes &&
      plan.terms_at_once == 0 && plan.threads <= kBlock) {
    plan.wants_cache = true;
  }
  const int terms = plan.threads * kGroup;
  // A share starts up to a group early, to align its loads, and finishes its last row.
  const int slack = kGroup + static_cast<int>(std::min<std::int64_t>(longest, terms / 10));
  plan.step = std::max((terms - slack) / unit, 1) * unit;
  if (small) {
    plan.step = static_cast<int>(
        std::min<std::int64_t>(plan.step, round_up(std::max<std::int64_t>(work / 100, 256), unit)));
  }
  plan.whole_rows = longest <= kLongestWholeRow ? kLongestWholeRow : terms - plan.step - kGroup;
}

void share_matrix_product(RowSchedule& plan, std::int64_t items, int unit) {
  const RowProduct& product = plan.product;
  // One slice of a large x at a time has a better chance in the L2 cache.
  plan.by_panels = x_bytes(product) > kCachedBytes;
  if (plan.by_panels) slice(plan, plan.x.packed ? 16 : kWarp);

  const bool is_lean = plan.x.packed && product.out.dtype == DType::f32;
  const int most = is_lean ? 2048 : computed_size(product.out) <= 8 ? 1024 : 512;
  const int least = std::min((kBlock >> plan.slices.lanes_log2) * kGathersAtOnce, most);
  // A block too many for the chip costs a second wave: 11.2 against 7.8 µs.
  const std::int64_t wave = kMultiprocessors * (is_lean ? 4 : 3);
  const std::int64_t work = saturated(items, plan.panels);
  const std::int64_t even = ceil_div(work, wave * ceil_div(work, wave * most));
  plan.step = static_cast<int>(round_up(std::max<std::int64_t>(even, least), unit));
  // Longer ones would take shared memory from the L1 cache: 394 against 354 µs.
  constexpr int kMostWhole = 256;
  plan.whole_rows = product.longest_row <= kMostWhole ? static_cast<int>(product.longest_row)
                                                      : std::clamp(plan.step / 4, 32, kMostWhole);
}

bool suits_teams(const RowSchedule& plan) {
  const Entries& rows = plan.product.rows;
  return is_narrow(plan.product) && rows.columns.stride == 1 && rows.count > 0 &&
         rows.count <= 1 << 30 && rows.column_count > 0 && plan.product.width <= 1 << 30;
}

/// Past a wave or two of threads, shares are faster.
void try_vector_teams(RowSchedule& plan) {
  const RowProduct& product = plan.product;
  const Entries& rows = product.rows;
  const std::int64_t work = saturated(rows.row_count + rows.count, plan.panels);
  if (work > kMostListedItems || product.longest_row > kLongestListedRow) return;
  Teams teams;
  const int largest = power_of_two_in(ceil_div(product.longest_row, kGroup), 1, kLargestTeam);
  std::int64_t threads = 0;
  if (product.roster != nullptr) {
    teams.entries_log2 = work <= kMostListedItems / 2 ? 3 : 4;
    threads = rows.row_count + (2 * rows.count >> teams.entries_log2);
  } else {
    teams.turns_log2 = ceil_log2(largest);
    threads = rows.row_count << teams.turns_log2;
    if (threads * plan.panels > kMostTeamThreads) return;
  }
  plan.threads = std::max(largest, kBlock / 2);
  // Each grade may end in a block that is not full.
  teams.blocks_per_panel =
      ceil_div(threads, plan.threads) + (product.roster != nullptr ? Roster::kGrades : 0);
  plan.teams = teams;
}

/// A warp takes as long as its longest row, so the rows must be short or alike.
void try_matrix_teams(RowSchedule& plan) {
  constexpr std::int64_t kWave = kMultiprocessors * 5 * kBlock;
  const RowProduct& product = plan.product;
  const Entries& rows = product.rows;
  const std::int64_t longest = product.longest_row;
  if (longest > 16 && !has_even_rows(rows.row_count, rows.count, longest)) return;
  const std::int64_t matrices = iteration_count(product.batch);
  const auto slices_with = [&](int turns_log2) {
    return slicing(product.width, product.out.dtype, plan.x.packed, kWarp >> turns_log2, kQuad);
  };
  const auto threads_with = [&](int turns_log2) {
    const Slicing slices = slices_with(turns_log2);
    return saturated(saturated(rows.row_count, matrices),
                     slices.count << (slices.lanes_log2 + turns_log2));
  };
  // Turns shorten a small job's chain of loads.
  Teams teams;
  while (teams.turns_log2 < 2 && kQuad << teams.turns_log2 < longest &&
         threads_with(teams.turns_log2 + 1) <= kWave / 2) {
    ++teams.turns_log2;
  }
  const std::int64_t threads = threads_with(teams.turns_log2);
  const bool large = threads > 8 * kWave;
  if (longest > (large ? 256 : 64 << teams.turns_log2) || threads > 1 << 30) return;
  plan.slices = slices_with(teams.turns_log2);
  plan.panels = plan.slices.count * matrices;
  plan.threads = kBlock / 2;
  teams.in_block = plan.threads >> (plan.slices.lanes_log2 + teams.turns_log2);
  teams.sweeps = large ? std::min(64 / teams.in_block, 8) : 1;
  teams.blocks_per_panel = ceil_div(rows.row_count, teams.block_rows());
  plan.teams = teams;
}

std::int64_t terms_at_once(const RowSchedule& plan) {
  const RowProduct& product = plan.product;
  const std::int64_t bytes = product.source.count * itemsize(product.out.dtype);
  if (!product.order.given() || product.window.follows_diagonal || product.width > 1 ||
      plan.panels > 1 || compute_dtype(product.out.dtype) != product.out.dtype ||
      !has_narrow_sizes(product.rows, product) || bytes <= kCachedBytes ||
      bytes > kMostTermPasses * kCachedBytes) {
    return 0;
  }
  return round_up(ceil_div(product.source.count, ceil_div(bytes, kCachedBytes)), kTileEntries);
}

int x_prefetch_bytes(const RowSchedule& plan) {
  const RowProduct& product = plan.product;
  const std::int64_t bytes = x_bytes(product);
  const bool is_dense = product.x.row_stride == product.width && product.x.column_stride == 1;
  const bool is_all_read = product.rows.count >= product.rows.column_count;
  const bool fits = bytes <= 6 << 20;  // 9 MB of it delays the first gathers
  return is_dense && is_all_read && fits && plan.x.bytes == 0 ? static_cast<int>(bytes) : 0;
}

/// Few enough that a small job still fills the chip.
int tile_entries(std::int64_t entries, std::int64_t panels, const Slicing& slices) {
  const int least = std::min((kBlock >> slices.lanes_log2) * kGathersAtOnce, kBlock);
  return power_of_two_in(saturated(entries, panels) / (4 * kMultiprocessors), least, kTileEntries);
}

}  // namespace

bool has_narrow_sizes(const Entries& entries, const Factors& factors) {
  return std::max(entries.row_count, entries.column_count) <= 1 << 30 &&
         std::max({std::abs(entries.rows.stride), std::abs(factors.values.stride),
                   std::abs(factors.x.row_stride), std::abs(factors.out.row_stride)}) < 1 << 26;
}

bool is_narrow(const RowProduct& product) {
  return has_narrow_sizes(product.rows, product) && product.rows.columns.width <= 4 &&
         product.order.width <= 4 && !product.columns_follow_order;
}

std::int64_t RowSchedule::cut_bytes() const {
  return product.cuts != nullptr || teams ? 0 : (shares + 1) * std::int64_t{sizeof(Cut)};
}

std::int64_t RowSchedule::piece_bytes() const {
  return joins ? panels_at_once * shares * 2 * slices.width * computed_size(product.out) : 0;
}

std::int64_t RowSchedule::term_bytes() const { return terms_at_once * itemsize(product.out.dtype); }

RowSchedule schedule(const RowProduct& problem) {
  RowSchedule plan;
  RowProduct& product = plan.product = problem;
  const Entries& rows = product.rows;
  shed_signs(product.x, product.values, product.out);
  plan.x = stage(product.x, {&product.batch},
                 {rows.column_count, product.width, product.out.dtype, rows.count, kIn});
  Dense values{product.values, product.values.stride, 1};
  plan.values =
      stage(values, {&product.batch}, {rows.count, 1, product.out.dtype, rows.count, kValues});
  product.values = {values, values.row_stride};
  plan.out = stage_result(product.out, product.batch, rows.row_count, product.width);
  slice(plan, kWarp);

  plan.terms_at_once = terms_at_once(plan);
  if (plan.terms_at_once == 0) plan.x_prefetch_bytes = x_prefetch_bytes(plan);
  if (suits_teams(plan)) (product.width == 1 ? try_vector_teams : try_matrix_teams)(plan);
  if (plan.teams) return plan;

  const std::int64_t items = rows.row_count + rows.count;
  const int unit = planned_step(rows.row_count, rows.count);
  (product.width == 1 ? share_vector_product : share_matrix_product)(plan, items, unit);
  plan.shares = ceil_div(items, plan.step);
  plan.joins = plan.shares > 1 && product.longest_row > plan.whole_rows;
  plan.panels_at_once = 1;
  const std::int64_t most_panels =
      plan.joins ? kMostPieceBytes / plan.piece_bytes()
                 : (std::int64_t{1} << 30) / std::max<std::int64_t>(plan.shares, 1);
  plan.panels_at_once = std::max<std::int64_t>(std::min(most_panels, plan.panels), 1);
  return plan;
}

ScatterSchedule schedule(const ScatterProduct& problem) {
  ScatterSchedule plan;
  ScatterProduct& product = plan.product = problem;
  const DType dtype = problem.out.dtype;
  shed_signs(product.x, product.values, product.out);
  plan.x = stage(product.x, {&product.batch},
                 {product.x_rows(), product.width, dtype, product.entries.count, kIn});
  plan.slices = slicing(product.width, dtype, plan.x.packed, kWarp);
  plan.tile_entries = tile_entries(product.entries.count,
                                   plan.slices.count * iteration_count(product.batch), plan.slices);
  if (compute_dtype(dtype) == dtype) return plan;

  const Dense sums{{nullptr, DType::f32}, product.width, 1};
  plan.rounding = {sums,          product.out,   product.out_rows(),
                   product.width, product.width, product.batch};
  const std::int64_t matrix = product.out_rows() * product.width;
  product.out = sums;
  assign_dense_strides(product.batch, kOut, matrix);
  assign_dense_strides(plan.rounding.batch, kIn, matrix);
  plan.sum_bytes = matrix * iteration_count(product.batch) * itemsize(DType::f32);
  return plan;
}

SamplingSchedule schedule(const Sampling& problem) {
  SamplingSchedule plan;
  Sampling& sampling = plan.sampling = problem;
  const Entries& entries = sampling.entries;
  const DType dtype = sampling.out.dtype;
  shed_signs(sampling.v, sampling.u, sampling.out);
  plan.u = stage(sampling.u, {&sampling.batch, &sampling.summed},
                 {entries.row_count, sampling.depth, dtype, entries.count, kValues});
  plan.v = stage(sampling.v, {&sampling.batch, &sampling.summed},
                 {entries.column_count, sampling.depth, dtype, entries.count, kIn});
  // Few lanes, each with several steps, spend less on adding up. Eight span a cache line.
  const bool packed = plan.u.packed && plan.v.packed;
  plan.slices = slicing(ceil_div(sampling.depth, 2), dtype, packed, packed ? 8 : kWarp);
  plan.tile_entries = tile_entries(entries.count, iteration_count(sampling.batch), plan.slices);
  return plan;
}

}  // namespace warpfuse::sparse_family
