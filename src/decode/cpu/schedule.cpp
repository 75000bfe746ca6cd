#include "decode/cpu/schedule.hpp"

#include <algorithm>
#include <cstdlib>

#include "cpu/parallel.hpp"

namespace warpfuse::cpu::attention {
namespace {

/// Starting and finishing a job takes about as long as this many keys.
constexpr int kKeysInOverhead = 16;
constexpr int kShortestPart = 256;
/// Rows are split until there are about this many jobs, which is enough for any thread count.
constexpr int kJobsWanted = 256;
constexpr int kMostBundledHeads = 8;

/// Where a slot's heads lie side by side, as in [B, L, G, D], one head alone would be short runs.
int kv_heads_in_bundle(const Attention& problem, int queries) {
  const auto& strides = problem.v_cache.values.strides;
  if (std::abs(strides[1]) >= std::abs(strides[2])) return 1;
  return std::min({problem.sizes.kv_heads, kBundleQueries / queries, kMostBundledHeads});
}

}  // namespace

Schedule::Schedule(const Attention& problem)
    : problem_(problem),
      queries_(std::min(problem.sizes.queries_per_kv_head(), kBundleQueries)),
      kv_heads_(kv_heads_in_bundle(problem, queries_)),
      query_blocks_(ceil_div(problem.sizes.queries_per_kv_head(), queries_)),
      bundles_(ceil_div(problem.sizes.kv_heads, kv_heads_) * query_blocks_) {
  std::int64_t keys = 0;
  for (int i = 0; i < problem.sizes.batch; ++i) keys += std::int64_t{row(i).keys} * bundles_;
  // Splitting makes fewer than 2 · keys / longest_part_ partial results, which must fit the
  // scratch.
  const int jobs = std::min(kJobsWanted, kMaxPartials / (2 * kv_heads_));
  longest_part_ = round_up(std::max<std::int64_t>(ceil_div(keys, jobs), kShortestPart), kTileKeys);
  for (int i = 0; i < problem.sizes.batch; ++i) {
    const Row each = row(i);
    cost_ += each.jobs * each.job_cost;
    partials_ += each.partials();
  }
  const std::int64_t bytes_per_key = most_queries() * problem.sizes.dim * sizeof(float);
  task_cost_ = std::max(ceil_div(2 * kTaskBytes, bytes_per_key), cost_ / (2 * kJobsWanted));
}

Schedule::Row Schedule::row(int index) const {
  const Span span = span_of(problem_, index);
  const int keys = end_position(problem_, span) - span.first;
  if (keys <= longest_part_) return {span, keys, 1, keys, keys + kKeysInOverhead, bundles_};
  const int part_keys = round_up(ceil_div(keys, ceil_div(keys, longest_part_)), kTileKeys);
  const int parts = ceil_div(keys, part_keys);
  return {
      span, keys, parts, part_keys, keys / parts + kKeysInOverhead, std::int64_t{parts} * bundles_};
}

void Schedule::Cursor::next_row() {
  row_start_ = row_end();
  first_partial_ += row_.partials();
  row_ = schedule_.row(++row_index_);
}

Job Schedule::Cursor::job(std::int64_t index) const {
  const Sizes& sizes = schedule_.problem_.sizes;
  const int bundle = index / row_.parts;
  const int kv_head = bundle / schedule_.query_blocks_ * schedule_.kv_heads_;
  const int query = bundle % schedule_.query_blocks_ * schedule_.queries_;
  const int skipped = index % row_.parts * row_.part_keys;
  const int begin = row_.span.first + skipped;
  return {{row_index_, row_.span, kv_head, std::min(schedule_.kv_heads_, sizes.kv_heads - kv_head),
           query, std::min(schedule_.queries_, sizes.queries_per_kv_head() - query)},
          begin,
          begin + std::min(row_.part_keys, row_.keys - skipped),
          row_.parts,
          first_partial_ + static_cast<int>(index)};
}

}  // namespace warpfuse::cpu::attention
