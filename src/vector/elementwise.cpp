// The operators that map each element on its own.
#include "core/checks.hpp"
#include "core/dispatch.hpp"
#include "core/promotion.hpp"
#include "vector/gradient_operators.hpp"
#include "vector/problems.hpp"
#include "warpfuse/vector.hpp"

namespace warpfuse {
namespace {

using vector::Elementwise;

constexpr Checks kSign("sign");
constexpr Checks kSquaredNorm("squared_norm");
constexpr Checks kCorrelate("correlate");
constexpr Checks kMultiplyAndAdd("multiply_and_add");

Loop loop_over(const View& out, const View& x, const View* y = nullptr,
               const View* factor = nullptr) {
  return folded_in_memory_order(make_loop(out.shape, {&out, &x, y, factor}),
                                Elementwise::kOperands);
}

void map_one(const Context& context, Elementwise::Kind kind, const View& x, const View& out) {
  dispatch(context, Elementwise{.kind = kind,
                                .compute = compute_dtype(x.dtype),
                                .out = operand(out),
                                .x = operand(x),
                                .loop = loop_over(out, x)});
}

/// x is updated in place, so nothing added to it may be larger or of a higher kind.
void check_addable(const View& x, Named term) {
  static_cast<void>(kMultiplyAndAdd.arithmetic({{"x", &x}, term}));
  kMultiplyAndAdd.broadcasts_to(term, {"x", &x});
  if (kind_of(term.view->dtype) > kind_of(x.dtype)) {
    kMultiplyAndAdd.fail<TypeError>(term.name, " has dtype ", term.view->dtype,
                                    ", which cannot be added in place to x of dtype ", x.dtype);
  }
}

void add_scaled(const Context& context, const View& x, const View& y, const View* factor,
                Scalar constant) {
  kMultiplyAndAdd.updated(context, {{"y", &y}, {"factor", factor}}, {"x", &x});
  const DType compute = kMultiplyAndAdd.arithmetic({{"x", &x}, {"y", &y}, {"factor", factor}});
  dispatch(context, Elementwise{.kind = Elementwise::Kind::multiply_add,
                                .compute = compute_dtype(compute),
                                .out = operand(x),
                                .x = operand(x),
                                .y = operand(y),
                                .factor = operand_if_given(factor),
                                .constant = constant,
                                .loop = loop_over(x, x, &y, factor)});
}

}  // namespace

Description describe::sign(const View& x) {
  return {{{"out", kSign.arithmetic({{"x", &x}}), x.shape}}};
}

void sign(const Context& context, const View& x, const View& out) {
  kSign.arrays(context, {{"x", &x}}, describe::sign(x), {&out}, InPlace::allowed);
  map_one(context, Elementwise::Kind::sign, x, out);
}

Description describe::squared_norm(const View& x) {
  return {{{"out", real_dtype(kSquaredNorm.arithmetic({{"x", &x}})), x.shape}}};
}

void squared_norm(const Context& context, const View& x, const View& out) {
  kSquaredNorm.arrays(context, {{"x", &x}}, describe::squared_norm(x), {&out}, InPlace::allowed);
  map_one(context, Elementwise::Kind::squared_norm, x, out);
}

Description describe::correlate(const View& x, const View& y) {
  const Arguments inputs{{"x", &x}, {"y", &y}};
  return {{{"out", kCorrelate.arithmetic(inputs), kCorrelate.broadcast(inputs)}}};
}

void correlate(const Context& context, const View& x, const View& y, const View& out) {
  const Description description = describe::correlate(x, y);
  kCorrelate.arrays(context, {{"x", &x}, {"y", &y}}, description, {&out}, InPlace::allowed);
  dispatch(context, Elementwise{.kind = Elementwise::Kind::product,
                                .compute = compute_dtype(description.results[0].dtype),
                                .out = operand(out),
                                .x = operand(x).conjugated(),
                                .y = operand(y),
                                .loop = loop_over(out, x, &y)});
}

Description describe::multiply_and_add(const View& x, const View& y, Scalar factor) {
  check_addable(x, {"y", &y});
  if (factor.kind > kind_of(x.dtype)) {
    kMultiplyAndAdd.fail<TypeError>("factor is ",
                                    factor.kind == Kind::complex ? "complex" : "not an integer",
                                    ", so it cannot be added in place to x of dtype ", x.dtype);
  }
  if (x.dtype == DType::i32 && factor.integer != static_cast<std::int32_t>(factor.integer)) {
    kMultiplyAndAdd.fail("factor is ", factor.integer, "; expected one that fits x's dtype ",
                         x.dtype);
  }
  return {};
}

Description describe::multiply_and_add(const View& x, const View& y, const View& factor) {
  check_addable(x, {"y", &y});
  check_addable(x, {"factor", &factor});
  return {};
}

void multiply_and_add(const Context& context, const View& x, const View& y, Scalar factor) {
  describe::multiply_and_add(x, y, factor);
  add_scaled(context, x, y, nullptr, factor);
}

void multiply_and_add(const Context& context, const View& x, const View& y, const View& factor) {
  describe::multiply_and_add(x, y, factor);
  add_scaled(context, x, y, &factor, {});
}

}  // namespace warpfuse
