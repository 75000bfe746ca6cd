// The operators that reduce: sums, inner products and peaks.
#include <optional>

#include "core/checks.hpp"
#include "core/dispatch.hpp"
#include "core/promotion.hpp"
#include "vector/gradient_operators.hpp"
#include "vector/problems.hpp"
#include "vector/sum_dtypes.hpp"
#include "warpfuse/vector.hpp"

namespace warpfuse {
namespace {

using vector::Reduction;
using Kind = Reduction::Kind;

struct Inputs {
  const View* x;
  const View* y = nullptr;
  const View* w = nullptr;
};

/// A reduction whose inputs and options have passed their checks.
class CheckedReduction {
 public:
  CheckedReduction(std::string_view name, Kind kind, Inputs inputs, const SumOptions& options)
      : CheckedReduction(name, kind, inputs, options.axis, options.keepdims) {
    // Dividing integers gives reals, as in NumPy.
    if (kind == Kind::weighted_dot && kind_of(compute_) == warpfuse::Kind::integer) {
      compute_ = DType::f64;
    }
    const DType result = vector::sum_result_dtype(checks_, compute_, options.dtype);
    compute_ = vector::sum_compute_dtype(compute_, result);
    description_.results.push_back({"out", result, result_shape()});
  }

  CheckedReduction(std::string_view name, Kind kind, const View& x, const PeakOptions& options,
                   bool located)
      : CheckedReduction(name, kind, {&x}, options.axis, options.keepdims) {
    for (int axis = 0; axis < shape_.size(); ++axis) {
      if (axes_[axis] && shape_[axis] == 0) {
        checks_.fail("x has shape ", shape_, ", empty along axis ", axis,
                     "; expected at least one element to choose from");
      }
    }
    compute_ = compute_dtype(x.dtype);
    const DType value = kind == Kind::largest_magnitude ? real_dtype(x.dtype) : x.dtype;
    description_.results.push_back({located ? "value" : "out", value, result_shape()});
    if (located) description_.results.push_back({"index", DType::i64, result_shape()});
  }

  [[nodiscard]] const Description& description() const { return description_; }

  void run(const Context& context, const View& value, const View* index = nullptr,
           bool conjugate_x = false) const {
    const auto [x, y, w] = inputs_;
    checks_.arrays(context, {{"x", x}, {"y", y}, {"w", w}}, description_, {&value, index});

    Reduction problem{
        .kind = kind_, .compute = compute_, .x = operand(*x), .value = operand(value)};
    if (conjugate_x) problem.x = problem.x.conjugated();
    if (y != nullptr) problem.y = operand(*y);
    if (w != nullptr) problem.w = operand(*w);
    if (index != nullptr) problem.index = operand(*index);

    int axis = shape_.size();
    int result_axis = value.rank();
    for (Dim dim : make_loop(shape_, {x, y, w})) {
      const bool reduced = axes_[--axis];
      if (!reduced || keepdims_) --result_axis;
      if (!reduced) {
        dim.strides[Reduction::kValue] = value.strides[result_axis];
        if (index != nullptr) dim.strides[Reduction::kIndex] = index->strides[result_axis];
      }
      (reduced ? problem.reduced : problem.kept).push_back(dim);
    }
    if (index != nullptr) checks_.indexable({"index", index}, iteration_count(problem.reduced));
    // Complex NaNs differ in their other part, so even min and max must know which came first.
    if (index != nullptr || (!problem.sums() && kind_of(compute_) == warpfuse::Kind::complex)) {
      assign_dense_strides(problem.reduced, Reduction::kIndex);
    }
    problem.fold();
    dispatch(context, problem);
  }

 private:
  CheckedReduction(std::string_view name, Kind kind, Inputs inputs, const Axes& axes, bool keepdims)
      : checks_(name), kind_(kind), inputs_(inputs), keepdims_(keepdims) {
    const Arguments named{{"x", inputs.x}, {"y", inputs.y}, {"w", inputs.w}};
    compute_ = checks_.arithmetic(named);
    shape_ = checks_.broadcast(named);
    axes_ = checks_.axes(axes, shape_.size());
    description_.scratch_bytes = vector::reduction_scratch_limit(element_count(shape_));
  }

  [[nodiscard]] Shape result_shape() const {
    Shape result;
    for (int axis = 0; axis < shape_.size(); ++axis) {
      if (!axes_[axis] || keepdims_) result.push_back(axes_[axis] ? 1 : shape_[axis]);
    }
    return result;
  }

  Checks checks_;
  Kind kind_;
  Inputs inputs_;
  bool keepdims_;
  DType compute_;
  Shape shape_;
  AxisSet axes_;
  Description description_;
};

CheckedReduction checked_sum(const View& x, const SumOptions& options) {
  return {"sum", Kind::sum, Inputs{&x}, options};
}

CheckedReduction checked_dot(const View& x, const View& y, const SumOptions& options) {
  return {"dot", Kind::dot, {&x, &y}, options};
}

CheckedReduction checked_inner(const View& x, const View& y, const SumOptions& options) {
  return {"inner", Kind::dot, {&x, &y}, options};
}

CheckedReduction checked_weighted_inner(const View& x, const View& y, const std::optional<View>& w,
                                        const SumOptions& options) {
  return {"weighted_inner", w ? Kind::weighted_dot : Kind::dot, {&x, &y, pointer_to(w)}, options};
}

CheckedReduction checked_min(const View& x, const PeakOptions& options) {
  return {"min", Kind::smallest, x, options, /*located=*/false};
}

CheckedReduction checked_max(const View& x, const PeakOptions& options) {
  return {"max", Kind::largest, x, options, /*located=*/false};
}

CheckedReduction checked_min_loc(const View& x, const PeakOptions& options) {
  return {"min_loc", Kind::smallest, x, options, /*located=*/true};
}

CheckedReduction checked_max_loc(const View& x, const PeakOptions& options) {
  return {"max_loc", Kind::largest, x, options, /*located=*/true};
}

CheckedReduction checked_abs_max_loc(const View& x, const PeakOptions& options) {
  return {"abs_max_loc", Kind::largest_magnitude, x, options, /*located=*/true};
}

}  // namespace

Description describe::sum(const View& x, const SumOptions& options) {
  return checked_sum(x, options).description();
}

void sum(const Context& context, const View& x, const View& out, const SumOptions& options) {
  checked_sum(x, options).run(context, out);
}

Description describe::dot(const View& x, const View& y, const SumOptions& options) {
  return checked_dot(x, y, options).description();
}

void dot(const Context& context, const View& x, const View& y, const View& out,
         const SumOptions& options) {
  checked_dot(x, y, options).run(context, out);
}

Description describe::inner(const View& x, const View& y, const SumOptions& options) {
  return checked_inner(x, y, options).description();
}

void inner(const Context& context, const View& x, const View& y, const View& out,
           const SumOptions& options) {
  checked_inner(x, y, options).run(context, out, nullptr, /*conjugate_x=*/true);
}

Description describe::weighted_inner(const View& x, const View& y, const std::optional<View>& w,
                                     const SumOptions& options) {
  return checked_weighted_inner(x, y, w, options).description();
}

void weighted_inner(const Context& context, const View& x, const View& y,
                    const std::optional<View>& w, const View& out, const SumOptions& options) {
  checked_weighted_inner(x, y, w, options).run(context, out, nullptr, /*conjugate_x=*/true);
}

Description describe::min(const View& x, const PeakOptions& options) {
  return checked_min(x, options).description();
}

void min(const Context& context, const View& x, const View& out, const PeakOptions& options) {
  checked_min(x, options).run(context, out);
}

Description describe::max(const View& x, const PeakOptions& options) {
  return checked_max(x, options).description();
}

void max(const Context& context, const View& x, const View& out, const PeakOptions& options) {
  checked_max(x, options).run(context, out);
}

Description describe::min_loc(const View& x, const PeakOptions& options) {
  return checked_min_loc(x, options).description();
}

void min_loc(const Context& context, const View& x, const View& value, const View& index,
             const PeakOptions& options) {
  checked_min_loc(x, options).run(context, value, &index);
}

Description describe::max_loc(const View& x, const PeakOptions& options) {
  return checked_max_loc(x, options).description();
}

void max_loc(const Context& context, const View& x, const View& value, const View& index,
             const PeakOptions& options) {
  checked_max_loc(x, options).run(context, value, &index);
}

Description describe::abs_max_loc(const View& x, const PeakOptions& options) {
  return checked_abs_max_loc(x, options).description();
}

void abs_max_loc(const Context& context, const View& x, const View& value, const View& index,
                 const PeakOptions& options) {
  checked_abs_max_loc(x, options).run(context, value, &index);
}

}  // namespace warpfuse
