// From CSR to COO, and back.
#include "core/dispatch.hpp"
#include "sparse/arguments.hpp"
#include "sparse/faults.hpp"
#include "sparse/lowering.hpp"
#include "sparse/results.hpp"

namespace warpfuse {
namespace {

using namespace sparse_family;

constexpr Checks kToCoo("sparse.tocoo");
constexpr Checks kToCsr("sparse.tocsr");

// An operator checks these again as it runs, since narrow results are int32.

void check_expanded_width(const Pattern& pattern, DType dtype) {
  check_index_width(kToCoo, "row", dtype, pattern.row_count - 1);
}

void check_compressed_width(const Pattern& pattern, bool transpose, DType dtype) {
  check_index_width(kToCsr, "indptr", dtype, entry_count(pattern));
  check_index_width(kToCsr, "indices", dtype,
                    (transpose ? pattern.row_count : pattern.column_count) - 1);
}

Expansion expansion_of(const Pattern& pattern, const View& out) {
  return {entries_of(pattern), indices_of(out)};
}

Ordering ordering_of(const Pattern& pattern, bool transpose, const View& indptr,
                     const View& indices, const View& order) {
  return {entries_of(pattern), transpose,           /*sorted=*/false,
          indices_of(indptr),  indices_of(indices), indices_of(order)};
}

}  // namespace

Description sparse_family::expand_rows_results(const Pattern& pattern) {
  if (pattern.format != Format::csr) kToCoo.fail("the pattern is COO; expected CSR");
  check_single_pattern(kToCoo, pattern);
  check_expanded_width(pattern, pattern.columns.dtype);
  return {{{"out", pattern.columns.dtype, pattern.columns.shape}}};
}

Description sparse::describe::expand_rows(const Pattern& pattern) {
  Description description = expand_rows_results(pattern);
  const View out = unallocated(description.results[0]);
  description.scratch_bytes = scratch_bound(expansion_of(pattern, out));
  return description;
}

void sparse::expand_rows(const Context& context, const Pattern& pattern, const View& out) {
  kToCoo.arrays(context, {rows_of(pattern), columns_of(pattern)}, expand_rows_results(pattern),
                {&out});
  check_starts(kToCoo, context, pattern);
  check_expanded_width(pattern, out.dtype);
  dispatch(context, expansion_of(pattern, out));
}

Description sparse_family::compress_results(const Pattern& pattern, bool transpose) {
  check_single_pattern(kToCsr, pattern);
  const DType dtype = pattern.columns.dtype;
  const Shape starts{(transpose ? pattern.column_count : pattern.row_count) + 1};
  const Shape& entries = pattern.columns.shape;
  kToCsr.countable("indptr", starts);
  check_compressed_width(pattern, transpose, dtype);
  return {{{"indptr", dtype, starts}, {"indices", dtype, entries}, {"order", dtype, entries}}};
}

Description sparse::describe::compress(const Pattern& pattern, bool transpose) {
  Description description = compress_results(pattern, transpose);
  const auto result = [&](int i) { return unallocated(description.results[i]); };
  description.scratch_bytes =
      scratch_bound(ordering_of(pattern, transpose, result(0), result(1), result(2)));
  return description;
}

void sparse::compress(const Context& context, const Pattern& pattern, bool transpose,
                      const View& indptr, const View& indices, const View& order) {
  kToCsr.arrays(context, {rows_of(pattern), columns_of(pattern)},
                compress_results(pattern, transpose), {&indptr, &indices, &order});
  check_starts(kToCsr, context, pattern);
  check_compressed_width(pattern, transpose, indptr.dtype);
  dispatch(context, ordering_of(pattern, transpose, indptr, indices, order));
}

}  // namespace warpfuse
