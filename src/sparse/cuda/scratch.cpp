#include "sparse/cuda/scratch.hpp"

#include "core/scratch.hpp"
#include "cuda/sort.hpp"

namespace warpfuse::sparse_family {

InspectionScratch::InspectionScratch(const Entries& entries) {
  const bool csr = entries.format == Format::csr;
  const std::int64_t longest = std::max(entries.count, csr ? entries.row_count : 0);
  blocks = std::clamp<std::int64_t>(ceil_div(longest, kTileEntries), 1, 2048);
  if (entries.count > kMostEntriesCounted) return;
  row_buckets = csr ? 0 : std::min(entries.row_count, kLengthBuckets);
  column_buckets = std::min(entries.column_count, kLengthBuckets);
}

SortScratch sort_scratch_of(const Ordering& problem) {
  const Entries& entries = problem.entries;
  const bool expands = problem.transposed && entries.format == Format::csr;
  const std::int64_t largest = std::max(problem.row_count(), expands ? entries.row_count : 0);
  return {problem.sorted ? 0 : entries.count, largest, expands ? 1 : 0};
}

SortScratch sort_scratch_of(const Densifying& problem) {
  using enum Densifying::Duplicates;
  // An atomic sum in 16 bits would round at every term.
  const bool sorts = problem.duplicates == add_in_order ||
                     (problem.duplicates == add_in_any_order && itemsize(problem.dense.dtype) == 2);
  const bool shared = std::all_of(problem.batch.begin(), problem.batch.end(), [](const Dim& dim) {
    return dim.strides[kRows] == 0 && dim.strides[kColumns] == 0;
  });
  const std::int64_t patterns = shared ? 1 : iteration_count(problem.batch);
  const Entries& entries = problem.entries;
  return {sorts ? patterns * entries.count : 0,
          patterns * (entries.row_count * entries.column_count + 1), 0};
}

std::int64_t offsets_per_matrix(const Sparsifying& problem) {
  return ceil_div(problem.entries.row_count * problem.entries.column_count, kTileElements) + 1;
}

}  // namespace warpfuse::sparse_family

namespace warpfuse::cuda {

using namespace sparse_family;

template <class Problem>
std::size_t scratch_needed(const Problem& problem) {
  if constexpr (requires { sort_scratch_of(problem); }) {
    const SortScratch sort = sort_scratch_of(problem);
    return sort.count == 0 ? 0 : workspace_bytes(sort.bytes()) + sort_scratch(sort.count);
  } else {
    return 0;
  }
}

template std::size_t scratch_needed(const Ordering&);
template std::size_t scratch_needed(const Densifying&);
template std::size_t scratch_needed(const Expansion&);
template std::size_t scratch_needed(const Narrowing&);
template std::size_t scratch_needed(const Cutting&);
template std::size_t scratch_needed(const Listing&);
template std::size_t scratch_needed(const Picking&);

template <>
std::size_t scratch_needed(const Inspection& problem) {
  const InspectionScratch scratch(problem.entries);
  return workspace_bytes(scratch.tally_bytes()) + workspace_bytes(scratch.bucket_bytes());
}

template <>
std::size_t scratch_needed(const RowProduct& problem) {
  if (problem.empty()) return 0;
  const RowSchedule plan = schedule(problem);
  return workspace_bytes(plan.values.bytes) + workspace_bytes(plan.x.bytes) +
         workspace_bytes(plan.out.bytes) + workspace_bytes(plan.cut_bytes()) +
         workspace_bytes(plan.piece_bytes()) + workspace_bytes(plan.term_bytes());
}

template <>
std::size_t scratch_needed(const ScatterProduct& problem) {
  if (problem.empty()) return 0;
  const ScatterSchedule plan = schedule(problem);
  return workspace_bytes(plan.x.bytes) + workspace_bytes(plan.sum_bytes);
}

template <>
std::size_t scratch_needed(const Sampling& problem) {
  if (problem.empty()) return 0;
  const SamplingSchedule plan = schedule(problem);
  return workspace_bytes(plan.u.bytes) + workspace_bytes(plan.v.bytes);
}

template <>
std::size_t scratch_needed(const Sparsifying& problem) {
  return workspace_bytes(8 * offsets_per_matrix(problem) * iteration_count(problem.batch));
}

}  // namespace warpfuse::cuda
