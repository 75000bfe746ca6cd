// The thresholds here are estimates from an H100's sizes, and have not been timed.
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

constexpr std::int64_t kMultiprocessors = 132;
constexpr std::int64_t kMostPieceBytes = 64 << 20;
/// Up to this many items, a product with a vector waits on latency and not on memory.
constexpr std::int64_t kSmallWork = 1 << 21;
/// One block adds up a row this long in about the time of a second launch.
constexpr int kLongestWholeRow = 16384;
/// Teams that take a row each must all be on the chip at once.
constexpr std::int64_t kMostTeamThreads = 1 << 17;
/// Each half of the L2 cache keeps its own copy of what is gathered.
constexpr std::int64_t kCachedBytes = 24 << 20;
/// Each cacheful of terms costs a pass over the order.
constexpr int kMostTermPasses = 10;

int computed_size(const Operand& out) { return itemsize(compute_dtype(out.dtype)); }

int power_of_two_in(std::int64_t least, int low, int high) {
  return static_cast<int>(std::bit_ceil<std::uint64_t>(std::clamp<std::int64_t>(least, low, high)));
}

/// A product of sizes, for comparing with a threshold.
std::int64_t saturated(std::int64_t a, std::int64_t b) {
  return static_cast<std::int64_t>(std::min(static_cast<double>(a) * static_cast<double>(b), 1e18));
}

Slicing slicing(std::int64_t width, DType dtype, bool packed, int most_lanes = kWarp) {
  const int per_lane = packed ? cuda::pack_width(dtype) : 1;
  const int lanes = power_of_two_in(ceil_div(width, per_lane), 1, most_lanes);
  const int slice_width = lanes * per_lane;
  return {packed, ceil_log2(lanes), slice_width, ceil_div(width, slice_width)};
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
  const int terms = plan.threads * kGroup;
  // A share starts up to a group early, to align its loads, and finishes its last row.
  const int slack = kGroup + static_cast<int>(std::min<std::int64_t>(longest, terms / 10));
  plan.step = std::max((terms - slack) / unit, 1) * unit;
  if (small) {
    plan.step = static_cast<int>(
        std::min<std::int64_t>(plan.step, round_up(std::max<std::int64_t>(work / 100, 256), unit)));
  }
  plan.whole_rows = longest <= kLongestWholeRow ? kLongestWholeRow : terms - plan.step - kGroup;
  plan.shares_per_block = work > 4 * kSmallWork ? kMostSharesPerBlock : 1;
}

void share_matrix_product(RowSchedule& plan, std::int64_t items, int unit) {
  const std::int64_t longest = plan.product.longest_row;
  const int teams = kBlock >> plan.slices.lanes_log2;
  const int most = computed_size(plan.product.out) <= 8 ? 1024 : 512;
  const std::int64_t even = saturated(items, plan.panels) / (4 * kMultiprocessors);
  plan.step = power_of_two_in(even, std::max(unit, std::min(teams * kGathersAtOnce, most)),
                              std::clamp(teams * 32, unit, most));
  const int whole = std::max(256, plan.step / 2);
  plan.whole_rows = longest <= whole ? static_cast<int>(longest) : std::max(plan.step / 4, 32);
}

bool suits_teams(const RowProduct& product) {
  constexpr std::int64_t kSmall = 1 << 26;
  const auto is_narrow = [](const Indices& array) { return array.width <= 4 && array.stride == 1; };
  const Entries& rows = product.rows;
  return rows.count > 0 && rows.column_count > 0 && is_narrow(rows.columns) &&
         is_narrow(product.order) && !product.columns_follow_order &&
         std::max({rows.count, rows.column_count, std::abs(rows.rows.stride),
                   std::abs(product.values.stride), std::abs(product.x.row_stride)}) < kSmall;
}

/// Narrower slices leave more lanes to take turns, until a round or two covers the longest row.
bool try_teams(RowSchedule& plan) {
  const RowProduct& product = plan.product;
  if (!suits_teams(product)) return false;
  const int wanted = ceil_log2(ceil_div(product.longest_row, kGathersAtOnce));
  const int least_lanes_log2 = std::min(plan.slices.lanes_log2, 2);
  const int turns_log2 = std::min(wanted, cuda::kWarpLog2 - least_lanes_log2);
  const Slicing slices =
      slicing(product.width, product.out.dtype, plan.x.packed, kWarp >> turns_log2);
  const std::int64_t panels = slices.count * iteration_count(product.batch);
  const std::int64_t threads =
      saturated(saturated(product.rows.row_count, panels), 1 << (slices.lanes_log2 + turns_log2));
  if (wanted > turns_log2 + 1 || threads > kMostTeamThreads) return false;
  plan.slices = slices;
  plan.panels = panels;
  plan.turns_log2 = turns_log2;
  plan.threads = power_of_two_in(threads / (2 * kMultiprocessors), 64, kBlock);
  return true;
}

std::int64_t terms_at_once(const RowSchedule& plan) {
  const RowProduct& product = plan.product;
  const std::int64_t bytes = product.source.count * itemsize(product.out.dtype);
  if (!product.order.given() || product.window.follows_diagonal || product.width > 1 ||
      plan.panels > 1 || compute_dtype(product.out.dtype) != product.out.dtype ||
      bytes <= kCachedBytes || bytes > kMostTermPasses * kCachedBytes) {
    return 0;
  }
  return round_up(ceil_div(product.source.count, ceil_div(bytes, kCachedBytes)), kTileEntries);
}

int x_prefetch_bytes(const RowSchedule& plan) {
  const RowProduct& product = plan.product;
  const std::int64_t bytes =
      saturated(product.rows.column_count, product.width * itemsize(product.x.dtype));
  const bool is_dense = product.x.row_stride == product.width && product.x.column_stride == 1;
  const bool is_all_read = product.rows.count >= product.rows.column_count;
  const bool fits = bytes <= kCachedBytes / 2;
  return is_dense && is_all_read && fits && plan.x.bytes == 0 ? static_cast<int>(bytes) : 0;
}

/// Few enough that a small job still fills the chip.
int tile_entries(std::int64_t entries, std::int64_t panels, const Slicing& slices) {
  const int least = std::min((kBlock >> slices.lanes_log2) * kGathersAtOnce, kBlock);
  return power_of_two_in(saturated(entries, panels) / (4 * kMultiprocessors), least, kTileEntries);
}

}  // namespace

std::int64_t RowSchedule::cut_bytes() const {
  return product.cuts != nullptr || turns_log2 ? 0 : (shares + 1) * std::int64_t{sizeof(Cut)};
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
  plan.slices = slicing(product.width, product.out.dtype, plan.x.packed);
  plan.panels = plan.slices.count * iteration_count(product.batch);

  plan.x_prefetch_bytes = x_prefetch_bytes(plan);
  if (try_teams(plan)) return plan;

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
  plan.terms_at_once = terms_at_once(plan);
  if (plan.terms_at_once > 0) plan.x_prefetch_bytes = 0;
  return plan;
}

ScatterSchedule schedule(const ScatterProduct& problem) {
  ScatterSchedule plan;
  ScatterProduct& product = plan.product = problem;
  const DType dtype = problem.out.dtype;
  shed_signs(product.x, product.values, product.out);
  plan.x = stage(product.x, {&product.batch},
                 {product.x_rows(), product.width, dtype, product.entries.count, kIn});
  plan.slices = slicing(product.width, dtype, plan.x.packed);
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
  plan.slices = slicing(sampling.depth, dtype, plan.u.packed && plan.v.packed);
  plan.tile_entries = tile_entries(entries.count, iteration_count(sampling.batch), plan.slices);
  return plan;
}

}  // namespace warpfuse::sparse_family
