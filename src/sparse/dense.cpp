// To and from dense matrices.
#include "core/dispatch.hpp"
#include "sparse/batch.hpp"
#include "sparse/faults.hpp"
#include "sparse/lowering.hpp"
#include "sparse/results.hpp"
#include "sparse/signs.hpp"

namespace warpfuse {
namespace {

using namespace sparse_family;
using sparse::FromDenseOptions;

constexpr Checks kToDense("sparse.todense");
constexpr Checks kFromDense("sparse.fromdense");

/// `written` is kValues, or kOut for `dense`. That array has every batch axis.
DensePair pair_of(const Pattern& pattern, const View& values, const View& dense, const View* count,
                  Slot written) {
  const Shape batch = written == kOut ? Shape(dense.shape.begin(), dense.shape.end() - 2)
                                      : Shape(values.shape.begin(), values.shape.end() - 1);
  DensePair pair{entries_of(pattern), values_of(values), dense_of(dense),
                 count != nullptr ? indices_of(*count) : Indices{},
                 folded(batch_loop(batch, {{{"data", &values}, 1},
                                           {{"count", count}, 0},
                                           {{"dense", &dense}, 2},
                                           batched_rows(pattern),
                                           batched_columns(pattern)}))};
  if (written == kOut) {
    shed_signs(pair.dense, pair.values);
  } else {
    shed_signs(pair.values, pair.dense);
  }
  return pair;
}

Shape checked_batch(const Pattern& pattern, const Batched& input,
                    const std::optional<View>& count) {
  kToDense.input({"count", pointer_to(count)}, kIndexDTypes);
  const Shape batch = batch_shape(
      kToDense,
      {input, batched_rows(pattern), batched_columns(pattern), {{"count", pointer_to(count)}, 0}});
  check_work(kToDense, batch, entry_count(pattern), 1);
  return batch;
}

void check_arrays(const Context& context, const Pattern& pattern, Named input,
                  const std::optional<View>& count, const Description& description,
                  const View& out) {
  kToDense.arrays(context,
                  {input, rows_of(pattern), columns_of(pattern), {"count", pointer_to(count)}},
                  description, {&out});
  check_starts(kToDense, context, pattern);
}

Densifying densifying_of(const Pattern& pattern, const View& data, const View& out,
                         const std::optional<View>& count) {
  using enum Densifying::Duplicates;
  const bool distinct = is_checked(pattern) && pattern.survey->distinct;
  const Densifying::Duplicates if_surveyed = distinct ? none : add_in_order;
  return {pair_of(pattern, data, out, pointer_to(count), kOut),
          pattern.survey ? if_surveyed : add_in_any_order};
}

Picking picking_of(const Pattern& pattern, const View& dense, const View& out,
                   const std::optional<View>& count) {
  return {pair_of(pattern, out, dense, pointer_to(count), kValues)};
}

void check_matrices(const Checks& checks, Named dense) {
  checks.input(dense, kInexactDTypes);
  if (dense.view->rank() < 2) {
    checks.fail(dense.name, " has shape ", dense.view->shape, "; expected at least two dimensions");
  }
}

void check_room(const View& dense, const FromDenseOptions& options, DType index_dtype) {
  if (options.format == Format::csr && index_dtype == DType::i32 && options.nnz > INT32_MAX) {
    kFromDense.fail("nnz is ", options.nnz,
                    ", more than int32 can count; expected index_dtype int64");
  }
  if (options.nnz == 0) return;
  if (options.format == Format::coo) {
    check_index_width(kFromDense, "row", index_dtype, size_from_end(dense, 2) - 1);
  }
  check_index_width(kFromDense, columns_name(options.format), index_dtype,
                    size_from_end(dense, 1) - 1);
}

Sparsifying sparsifying_of(const View& dense, const View& data, const View& rows,
                           const View& columns, const View& count, Format format) {
  const Pattern pattern{format, rows, columns, size_from_end(dense, 2), size_from_end(dense, 1),
                        {}};
  return {pair_of(pattern, data, dense, &count, kValues)};
}

}  // namespace

Description sparse_family::to_dense_results(const Pattern& pattern, const View& data,
                                            const std::optional<View>& count) {
  check_pattern(kToDense, pattern);
  check_data(kToDense, pattern, data);
  const Shape batch = checked_batch(pattern, {{"data", &data}, 1}, count);
  return {
      {{"out", data.dtype, with_axes(kToDense, batch, {pattern.row_count, pattern.column_count})}}};
}

Description sparse::describe::to_dense(const Pattern& pattern, const View& data,
                                       const std::optional<View>& count) {
  Description description = to_dense_results(pattern, data, count);
  const View out = unallocated(description.results[0]);
  description.scratch_bytes = scratch_bound(densifying_of(pattern, data, out, count));
  return description;
}

void sparse::to_dense(const Context& context, const Pattern& pattern, const View& data,
                      const View& out, const std::optional<View>& count) {
  check_arrays(context, pattern, {"data", &data}, count, to_dense_results(pattern, data, count),
               out);
  dispatch(context, densifying_of(pattern, data, out, count));
}

Description sparse_family::pick_results(const Pattern& pattern, const View& dense,
                                        const std::optional<View>& count) {
  check_pattern(kToDense, pattern);
  check_matrices(kToDense, {"dense", &dense});
  const Shape shape{pattern.row_count, pattern.column_count};
  if (Shape(dense.shape.end() - 2, dense.shape.end()) != shape) {
    kToDense.fail("dense has shape ", dense.shape, "; expected matrices of shape ", shape);
  }
  const Shape batch = checked_batch(pattern, {{"dense", &dense}, 2}, count);
  return {{{"out", dense.dtype, with_axes(kToDense, batch, {entry_count(pattern)})}}};
}

Description sparse::describe::pick(const Pattern& pattern, const View& dense,
                                   const std::optional<View>& count) {
  Description description = pick_results(pattern, dense, count);
  const View out = unallocated(description.results[0]);
  description.scratch_bytes = scratch_bound(picking_of(pattern, dense, out, count));
  return description;
}

void sparse::pick(const Context& context, const Pattern& pattern, const View& dense,
                  const View& out, const std::optional<View>& count) {
  check_arrays(context, pattern, {"dense", &dense}, count, pick_results(pattern, dense, count),
               out);
  dispatch(context, picking_of(pattern, dense, out, count));
}

Description sparse_family::from_dense_results(const View& dense, const FromDenseOptions& options) {
  const auto [format, nnz, index_dtype] = options;
  check_matrices(kFromDense, {"x", &dense});
  if (index_dtype != DType::i32 && index_dtype != DType::i64) {
    kFromDense.fail<TypeError>("index_dtype is ", index_dtype, "; expected int32 or int64");
  }
  if (nnz < 0) kFromDense.fail("nnz is ", nnz, "; expected at least 0");

  const Shape batch(dense.shape.begin(), dense.shape.end() - 2);
  const Shape entries = with_axes(kFromDense, batch, {nnz});
  const ResultSpec data{"data", dense.dtype, entries};
  const ResultSpec rows{rows_name(format), index_dtype,
                        format == Format::csr
                            ? with_axes(kFromDense, batch, {size_from_end(dense, 2) + 1})
                            : entries};
  const ResultSpec columns{columns_name(format), index_dtype, entries};
  const ResultSpec count{"count", index_dtype, batch};
  check_room(dense, options, index_dtype);
  return {{data, rows, columns, count}};
}

Description sparse::describe::from_dense(const View& dense, const FromDenseOptions& options) {
  Description description = from_dense_results(dense, options);
  const auto result = [&](int i) { return unallocated(description.results[i]); };
  description.scratch_bytes = scratch_bound(
      sparsifying_of(dense, result(0), result(1), result(2), result(3), options.format));
  return description;
}

void sparse::from_dense(const Context& context, const View& dense, const View& data,
                        const View& rows, const View& columns, const View& count,
                        const FromDenseOptions& options) {
  kFromDense.arrays(context, {{"x", &dense}}, from_dense_results(dense, options),
                    {&data, &rows, &columns, &count});
  check_room(dense, options, rows.dtype);  // which narrow results make int32
  dispatch(context, sparsifying_of(dense, data, rows, columns, count, options.format));
}

}  // namespace warpfuse
