// From CSR to COO, and back.
#include "core/dispatch.hpp"
#include "sparse/arguments.hpp"
#include "sparse/faults.hpp"

namespace warpfuse::sparse {
namespace {

using namespace sparse_family;

constexpr Checks kToCoo("sparse.tocoo");
constexpr Checks kToCsr("sparse.tocsr");

Expansion expansion_of(const Pattern& pattern, const View& out) {
  check_index_width(kToCoo, "row", out.dtype, pattern.row_count - 1);
  return {entries_of(pattern), indices_of(out)};
}

Ordering ordering_of(const Pattern& pattern, bool transpose, const View& indptr,
                     const View& indices, const View& order) {
  check_index_width(kToCsr, "indptr", indptr.dtype, entry_count(pattern));
  check_index_width(kToCsr, "indices", indices.dtype,
                    (transpose ? pattern.row_count : pattern.column_count) - 1);
  return {entries_of(pattern), transpose,           /*sorted=*/false,
          indices_of(indptr),  indices_of(indices), indices_of(order)};
}

}  // namespace

Description describe::expand_rows(const Pattern& pattern) {
  if (pattern.format != Format::csr) kToCoo.fail("the pattern is COO; expected CSR");
  check_single_pattern(kToCoo, pattern);
  const View out(nullptr, pattern.columns.dtype, pattern.columns.shape);
  return {{{"out", out.dtype, out.shape}}, scratch_bound(expansion_of(pattern, out))};
}

void expand_rows(const Context& context, const Pattern& pattern, const View& out) {
  kToCoo.arrays(context, {rows_of(pattern), columns_of(pattern)}, describe::expand_rows(pattern),
                {&out});
  check_starts(kToCoo, context, pattern);
  dispatch(context, expansion_of(pattern, out));
}

Description describe::compress(const Pattern& pattern, bool transpose) {
  check_single_pattern(kToCsr, pattern);
  const DType dtype = pattern.columns.dtype;
  const View starts(nullptr, dtype, {(transpose ? pattern.column_count : pattern.row_count) + 1});
  const View entries(nullptr, dtype, pattern.columns.shape);
  kToCsr.countable("indptr", starts.shape);
  return {{{"indptr", dtype, starts.shape},
           {"indices", dtype, entries.shape},
           {"order", dtype, entries.shape}},
          scratch_bound(ordering_of(pattern, transpose, starts, entries, entries))};
}

void compress(const Context& context, const Pattern& pattern, bool transpose, const View& indptr,
              const View& indices, const View& order) {
  kToCsr.arrays(context, {rows_of(pattern), columns_of(pattern)},
                describe::compress(pattern, transpose), {&indptr, &indices, &order});
  check_starts(kToCsr, context, pattern);
  dispatch(context, ordering_of(pattern, transpose, indptr, indices, order));
}

}  // namespace warpfuse::sparse
