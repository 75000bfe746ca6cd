// x @ A is (Aᵀ·xᵀ)ᵀ, so every call is one product of A or Aᵀ with columns.
#include <utility>

#include "core/dispatch.hpp"
#include "core/promotion.hpp"
#include "core/scratch.hpp"
#include "sparse/batch.hpp"
#include "sparse/faults.hpp"
#include "sparse/lowering.hpp"
#include "sparse/plan.hpp"
#include "sparse/results.hpp"
#include "sparse/signs.hpp"

namespace warpfuse {
namespace {

using namespace sparse_family;
using Options = sparse::MatmulOptions;

constexpr Checks kChecks("sparse.matmul");

bool is_transposed(const Options& options) { return options.transpose != options.x_first; }

std::int64_t width_of(const View& x, const Options& options) {
  return x.rank() == 1 ? 1 : size_from_end(x, options.x_first ? 2 : 1);
}

void check_x(const Pattern& pattern, const View& x, const Options& options) {
  kChecks.input({"x", &x}, kArithmeticDTypes);
  if (x.rank() == 0) kChecks.fail("x has shape (); expected at least one dimension");
  const std::int64_t depth = is_transposed(options) ? pattern.row_count : pattern.column_count;
  if (size_from_end(x, x.rank() == 1 || options.x_first ? 1 : 2) == depth) return;
  Shape shape{pattern.row_count, pattern.column_count};
  if (options.transpose) std::swap(shape[0], shape[1]);
  const char* lines = options.x_first ? " columns" : " rows";
  kChecks.fail("x has shape ", x.shape, "; expected ", depth, x.rank() == 1 ? " elements" : lines,
               ", since the sparse matrix has shape ", shape);
}

bool shares_matrix(const Dim& dim) {
  return dim.strides[kValues] == 0 && dim.strides[kRows] == 0 && dim.strides[kColumns] == 0;
}

/// Makes columns of batch axes that share the matrix, so that each entry is read once for them all.
void fold_batch(Factors& factors, const Loop& batch) {
  Loop all{{factors.width, {0, factors.x.column_stride, factors.out.column_stride}}};
  for (const Dim& dim : batch) all.push_back(dim);
  const Loop dims = folded(all);
  const Dim* columns = factors.width == 1 ? nullptr : dims.begin();
  for (const Dim& dim : dims) {
    if (factors.width == 1 && shares_matrix(dim) && dim.size > (columns ? columns->size : 1)) {
      columns = &dim;
    }
  }
  for (const Dim& dim : dims) {
    if (&dim != columns) factors.batch.push_back(dim);
  }
  if (factors.batch.empty()) factors.batch.push_back({1, {}});
  factors.width = columns ? columns->size : 1;
  factors.x.column_stride = columns ? columns->strides[kIn] : 1;
  factors.out.column_stride = columns ? columns->strides[kOut] : 1;
}

/// A call whose shapes have been checked.
class Multiplication {
 public:
  Multiplication(const Pattern& pattern, const View& data, const View& x, const View& out,
                 const Options& options)
      : survey_(pattern.survey), plan_(pointer_to(options.plan)) {
    product_.source = product_.rows = entries_of(pattern);
    product_.transposed = is_transposed(options);
    product_.longest_row = entry_count(pattern);
    if (is_checked(pattern)) {
      product_.longest_row = product_.transposed ? survey_->longest_column : survey_->longest_row;
    }
    set_arrays(data, x, out, options);

    const int own_axes = std::min(x.rank(), 2);
    fold_batch(product_, batch_loop({out.shape.begin(), out.shape.end() - own_axes},
                                    {{{"data", &data}, 1},
                                     {{"x", &x}, own_axes},
                                     {{"out", &out}, own_axes},
                                     batched_rows(pattern),
                                     batched_columns(pattern)}));

    if (survey_) layout_ = plan_layout(product_.source, *survey_, product_.transposed);
    if (plan_ != nullptr) check_words(kChecks, {"plan", plan_}, layout_.words(), kPlanAlignment);
  }

  [[nodiscard]] std::size_t scratch_bytes() {
    if (!survey_) return scatters() ? scratch_bound(scattered()) : scratch_bound(product_);
    const Plan plan(product_.source, layout_, plan_ != nullptr ? plan_->data : nullptr);
    plan.lend_to(product_);
    if (plan_ != nullptr || product_.empty()) return scratch_bound(product_);
    return workspace_bytes(layout_.bytes) + std::max(plan.scratch_bytes(), scratch_bound(product_));
  }

  void run(const Context& context) {
    if (!survey_) return scatters() ? dispatch(context, scattered()) : dispatch(context, product_);
    const Scratch scratch(context, plan_ != nullptr ? 0 : layout_.bytes);
    const Plan plan(product_.source, layout_, plan_ != nullptr ? plan_->data : scratch.as());
    if (plan_ == nullptr) plan.build(context);
    plan.lend_to(product_);
    dispatch(context, product_);
  }

 private:
  void set_arrays(const View& data, const View& x, const View& out, const Options& options) {
    product_.values = values_of(data);
    product_.x = dense_of(x);
    product_.out = dense_of(out);
    product_.width = width_of(x, options);
    if (x.rank() == 1) {
      product_.out.row_stride = stride_from_end(out, 1);
    } else if (options.x_first) {
      for (Dense* dense : {&product_.x, &product_.out}) {
        std::swap(dense->row_stride, dense->column_stride);
      }
    }
    Operand& values = product_.values;
    Operand& columns = product_.x;
    if (options.conjugate_data) values = values.conjugated();
    if (options.conjugate_x) columns = columns.conjugated();
    shed_signs(product_.out, values, columns);
  }

  /// Without a survey, only one CSR pattern can be walked row by row.
  [[nodiscard]] bool scatters() const {
    const auto moves_pattern = [](const Dim& dim) {
      return dim.strides[kRows] != 0 || dim.strides[kColumns] != 0;
    };
    return product_.source.format != Format::csr || product_.transposed ||
           std::ranges::any_of(product_.batch, moves_pattern);
  }

  [[nodiscard]] ScatterProduct scattered() const {
    return {static_cast<const Factors&>(product_), product_.source, product_.transposed};
  }

  const std::optional<Survey>& survey_;
  const View* plan_;
  PlanLayout layout_;
  RowProduct product_;
};

}  // namespace

Description sparse_family::matmul_results(const Pattern& pattern, const View& data, const View& x,
                                          const Options& options) {
  check_pattern(kChecks, pattern);
  check_data(kChecks, pattern, data);
  check_x(pattern, x, options);
  if (options.plan && !pattern.survey) {
    kChecks.fail("plan is given, but the pattern has no survey; expected the one it was made with");
  }
  const Shape batch = batch_shape(
      kChecks,
      {{{"data", &data}, 1}, {{"x", &x}, 2}, batched_rows(pattern), batched_columns(pattern)});
  const std::int64_t rows = is_transposed(options) ? pattern.column_count : pattern.row_count;
  const std::int64_t width = width_of(x, options);
  check_work(kChecks, batch, entry_count(pattern), width);
  const Shape shape = x.rank() == 1     ? with_axes(kChecks, batch, {rows})
                      : options.x_first ? with_axes(kChecks, batch, {width, rows})
                                        : with_axes(kChecks, batch, {rows, width});
  return {{{"out", promote(data.dtype, x.dtype), shape}}};
}

Description sparse::describe::matmul(const Pattern& pattern, const View& data, const View& x,
                                     const std::optional<View>& out, const Options& options) {
  Description description = matmul_results(pattern, data, x, options);
  const View result = kChecks.result_or_default(out, description.results[0]);
  description.scratch_bytes = Multiplication(pattern, data, x, result, options).scratch_bytes();
  return description;
}

void sparse::matmul(const Context& context, const Pattern& pattern, const View& data, const View& x,
                    const View& out, const Options& options) {
  kChecks.arrays(context,
                 {{"data", &data},
                  {"x", &x},
                  rows_of(pattern),
                  columns_of(pattern),
                  {"plan", pointer_to(options.plan)}},
                 matmul_results(pattern, data, x, options), {&out});
  Multiplication multiplication(pattern, data, x, out, options);
  check_starts(kChecks, context, pattern);
  if (out.size() > 0) multiplication.run(context);
}

}  // namespace warpfuse
