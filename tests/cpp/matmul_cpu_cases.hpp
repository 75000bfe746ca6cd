// Describes a product for the CPU by its sizes and layouts.
#pragma once

#include <array>
#include <complex>
#include <random>
#include <string>

#include "core/message.hpp"
#include "matmul/cpu/schedule.hpp"

namespace warpfuse::testing::cpu_products {

using matmul_family::cpu_plan;
using matmul_family::make_product;
using matmul_family::Product;
using std::int64_t;
using Value = std::complex<double>;

inline constexpr std::array kDTypes{DType::f16, DType::bf16, DType::f32,
                                    DType::f64, DType::c64,  DType::c128};

/// Of an array [batch, summed, rows, columns].
enum class Layout : std::uint8_t { rows, columns, padded, gaps, reversed, batch_last, one_row };

struct Case {
  int64_t rows;
  int64_t depth;
  int64_t columns;
  int64_t batch = 1;
  int64_t summed = 1;
  DType dtype = DType::f32;
  Layout a = Layout::rows;
  Layout b = Layout::rows;
  Layout out = Layout::rows;
  bool conjugate_a = false;
  bool conjugate_b = false;
  Value alpha = 1;
  Value beta = 0;
};

inline std::string name_of(const Case& c) {
  return message(c.dtype, " ", c.batch, " of ", c.summed, " of ", c.rows, "x", c.depth, "x",
                 c.columns, ", layouts ", int(c.a), int(c.b), int(c.out), ", conjugates ",
                 c.conjugate_a, c.conjugate_b, ", alpha ", c.alpha, ", beta ", c.beta);
}

/// With no data.
inline View laid_out(DType dtype, const Shape& shape, Layout layout) {
  View view(nullptr, dtype, shape);
  const std::array order = layout == Layout::columns      ? std::array{2, 3, 0, 1}
                           : layout == Layout::batch_last ? std::array{0, 1, 3, 2}
                                                          : std::array{3, 2, 1, 0};
  int64_t stride = layout == Layout::gaps ? 2 : 1;
  for (const int axis : order) {
    view.strides[axis] = stride;
    stride = stride * shape[axis] + (layout == Layout::padded ? 3 : 0);
  }
  if (layout == Layout::reversed) view.strides[3] *= -1, view.strides[0] *= -1;
  if (layout == Layout::one_row) view.strides[2] = 0;
  return view;
}

inline Product product_of(const Case& c, const View& a, const View& b, const View& out) {
  return make_product(a, b, out, {.alpha = c.alpha, .beta = c.beta});
}

inline Product product_of(const Case& c) {
  return product_of(c, laid_out(c.dtype, {c.batch, c.summed, c.rows, c.depth}, c.a),
                    laid_out(c.dtype, {c.batch, c.summed, c.depth, c.columns}, c.b),
                    laid_out(c.dtype, {c.batch, 1, c.rows, c.columns}, c.out));
}

/// The same sizes with a dtype, layouts and factors drawn at random.
inline Case varied(Case c, std::mt19937& random) {
  const auto layout = [&](int choices) {
    return static_cast<Layout>(random() % (random() % 2 == 0 ? 2 : choices));
  };
  c.dtype = kDTypes[random() % kDTypes.size()];
  c.a = layout(7);
  c.b = layout(7);
  c.out = layout(6);
  c.conjugate_a = random() % 2 == 0;
  c.conjugate_b = random() % 2 == 0;
  const Value twisted(-2, kind_of(c.dtype) == Kind::complex ? 1 : 0);
  c.alpha = std::array<Value, 3>{1, 0.5, twisted}[random() % 3];
  c.beta = std::array<Value, 4>{0, 0, 1, twisted}[random() % 4];
  return c;
}

}  // namespace warpfuse::testing::cpu_products
