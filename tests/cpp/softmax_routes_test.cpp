// Softmax and its gradient, on shapes that reach every kernel, with only the scratch described.
#include <cmath>
#include <deque>
#include <numeric>
#include <random>

#include "core/message.hpp"
#include "device_array.hpp"

namespace warpfuse::testing {
namespace {

constexpr double kScale = 0.375;

struct Case {
  Shape shape;
  std::optional<Shape> mask{};
  std::vector<Shape> biases{};
  std::int64_t axis = -1;
  /// In elements, from an aligned address.
  std::int64_t input_offset = 0;
  std::int64_t output_offset = 0;
  /// The mask is in x's dtype and the biases in f32, not in bool and x's dtype.
  bool float_operands = false;
  /// The mask's and the biases' last two axes are swapped in memory.
  bool transposed_operands = false;
};

/// An array with its values, which it hands out by the index of an element that it broadcasts to.
struct Known {
  Known(DType dtype, const Shape& shape, Device device, std::int64_t offset,
        bool transposed = false)
      : array(dtype, shape, device, offset), view(array), values(view.size()) {
    if (!transposed) return;
    view.strides[view.rank() - 2] = 1;
    view.strides[view.rank() - 1] = shape[view.rank() - 2];
  }

  std::complex<double>& at(const Shape& full, std::int64_t index) {
    std::int64_t offset = 0;
    for (int d = full.size() - 1; d >= 0; --d) {
      offset += index % full[d] % view.shape[d] * view.strides[d];
      index /= full[d];
    }
    return values[offset];
  }

  Array array;
  View view;
  Values values;
};

class SoftmaxRoutes : public OnEachDevice {
 protected:
  void check(const Case& given, std::initializer_list<DType> dtypes = {DType::f16, DType::bf16,
                                                                       DType::f32, DType::f64}) {
    for (const DType each : dtypes) {
      SCOPED_TRACE(message(each, given.shape, " axis ", given.axis, " offsets ", given.input_offset,
                           " ", given.output_offset, " biases ", given.biases.size()));
      case_ = given;
      dtype_ = each;
      arrays_.clear();
      Known* mask = given.mask ? &draw_mask(*given.mask) : nullptr;
      check_backward(check_forward(mask), mask);
    }
  }

 private:
  /// Quarters from -4 to 4, which every dtype holds exactly.
  Known& draw(DType dtype, const Shape& shape, bool transposed = false) {
    Known& known = arrays_.emplace_back(dtype, shape, GetParam(), case_.input_offset, transposed);
    for (auto& value : known.values) value = static_cast<double>(random_() % 33) / 4 - 4;
    known.array.set(known.values);
    return known;
  }

  Known& draw_mask(const Shape& shape) {
    Known& mask =
        draw(case_.float_operands ? dtype_ : DType::boolean, shape, case_.transposed_operands);
    for (auto& value : mask.values) value = value.real() < -2 ? 0 : value;
    mask.array.set(mask.values);
    return mask;
  }

  Known& result(DType dtype, const Shape& shape) {
    return arrays_.emplace_back(dtype, shape, GetParam(), case_.output_offset);
  }

  [[nodiscard]] DType bias_dtype() const { return case_.float_operands ? DType::f32 : dtype_; }

  /// Calls `f` with the indices of each row's elements that the mask keeps.
  template <class F>
  void for_each_row(Known* mask, const F& f) const {
    const Shape& shape = case_.shape;
    const auto* axis = shape.begin() + (case_.axis + shape.size()) % shape.size();
    const std::int64_t stride = std::accumulate(axis + 1, shape.end(), 1L, std::multiplies());
    std::vector<std::int64_t> kept;
    for (std::int64_t row = 0; row < element_count(shape) / *axis; ++row) {
      kept.clear();
      for (std::int64_t i = 0; i < *axis; ++i) {
        const std::int64_t index = (row / stride * *axis + i) * stride + row % stride;
        if (mask == nullptr || mask->at(shape, index) != 0.0) kept.push_back(index);
      }
      f(kept);
    }
  }

  /// Each expected value is a real part, with the size of the terms behind it as the imaginary one.
  void expect(Known& result, const char* name) const {
    const Values got = result.array.get();
    const DType stored = result.view.dtype;
    const double computed = 64 * rounding_of(dtype_ == DType::f64 ? DType::f64 : DType::f32);
    const double smallest = stored == DType::f16 ? 0x1p-24 : 0;
    for (std::size_t i = 0; i < got.size(); ++i) {
      const double expected = result.values[i].real();
      const double allowed =
          rounding_of(stored) * std::abs(expected) + computed * result.values[i].imag() + smallest;
      if (!(std::abs(got[i].real() - expected) <= allowed))
        FAIL() << name << "[" << i << "] is " << got[i].real() << "; expected " << expected;
    }
    result.values = got;
  }

  Known& check_forward(Known* mask) {
    Known& x = draw(dtype_, case_.shape);
    Known& y = result(dtype_, case_.shape);
    SoftmaxOptions options{.scale = kScale, .axis = case_.axis};
    if (mask != nullptr) options.mask = mask->view;
    std::vector<Known*> biases;
    for (const Shape& shape : case_.biases) {
      biases.push_back(&draw(bias_dtype(), shape, case_.transposed_operands));
      options.biases.push_back(biases.back()->view);
    }
    with_scratch(describe::softmax(x.view, options),
                 [&](const Context& context) { softmax(context, x.view, y.view, options); });

    for_each_row(mask, [&](const auto& kept) {
      long double total = 0;
      for (const std::int64_t i : kept) {
        double score = kScale * x.values[i].real();
        for (Known* bias : biases) score += bias->at(case_.shape, i).real();
        y.values[i] = std::exp(score);
        total += y.values[i].real();
      }
      for (const std::int64_t i : kept)
        y.values[i] *= std::complex(1.0, 1.0) / static_cast<double>(total);
    });
    expect(y, "out");
    return y;
  }

  void check_backward(Known& y, Known* mask) {
    Known& grad = draw(dtype_, case_.shape);
    Known& grad_x = result(dtype_, case_.shape);
    SoftmaxBackwardOptions options{.scale = kScale, .axis = case_.axis};
    if (mask != nullptr) options.mask = mask->view;
    std::vector<Known*> grad_biases;
    Biases views;
    for (const Shape& shape : case_.biases) {
      grad_biases.push_back(&result(bias_dtype(), shape));
      views.push_back(grad_biases.back()->view);
    }
    with_scratch(describe::softmax_backward(grad.view, y.view, views, options),
                 [&](const Context& context) {
                   softmax_backward(context, grad.view, y.view, grad_x.view, views, options);
                 });

    for_each_row(mask, [&](const auto& kept) {
      long double mean = 0;
      for (const std::int64_t i : kept) mean += y.values[i].real() * grad.values[i].real();
      for (const std::int64_t i : kept) {
        const auto term = y.values[i].real() *
                          std::complex(grad.values[i].real() - static_cast<double>(mean), 8.0);
        grad_x.values[i] = kScale * term;
        for (Known* grad_bias : grad_biases) grad_bias->at(case_.shape, i) += term;
      }
    });
    expect(grad_x, "grad_x");
    for (Known* grad_bias : grad_biases) expect(*grad_bias, "grad_bias");
  }

  Case case_;
  DType dtype_{};
  std::deque<Known> arrays_;
  std::mt19937 random_{3};  // NOLINT(cert-msc32-c,cert-msc51-cpp)
};

TEST_P(SoftmaxRoutes, PlainRowsOfEveryLengthAndAlignment) {
  for (const Shape& shape :
       {Shape{5, 1}, {301, 3}, {130, 13}, {70, 32}, {9, 301}, {3, 1024}, {3, 5003}, {2, 50'257}}) {
    check({.shape = shape});
    check({.shape = shape, .input_offset = 1, .output_offset = 1});
    check({.shape = shape, .input_offset = 3, .output_offset = 2});
  }
}

TEST_P(SoftmaxRoutes, MaskAndBiasAtAnyAlignment) {
  for (const std::int64_t s : {2, 13, 32, 77}) {
    for (const bool float_operands : {false, true}) {
      for (const std::int64_t offset : {0, 1}) {
        check({.shape = {19, 2, 5, s},
               .mask = Shape{19, 1, 1, s},
               .biases = {{1, 2, 5, s}},
               .input_offset = offset,
               .float_operands = float_operands});
      }
    }
  }
}

TEST_P(SoftmaxRoutes, OtherBroadcasts) {
  check({.shape = {6, 3, 9, 41},
         .mask = Shape{6, 1, 9, 1},
         .biases = {{6, 1, 1, 41}, {1, 3, 9, 41}}});
  check({.shape = {6, 3, 9, 41}, .mask = Shape{6, 3, 9, 41}, .biases = {{6, 3, 9, 41}}});
  check({.shape = {6, 3, 9, 41}, .biases = {{1, 3, 1, 41}}, .output_offset = 1});
}

TEST_P(SoftmaxRoutes, RowsThatTakeSeveralBlocks) {
  check({.shape = {3, 20'011}, .mask = Shape{1, 20'011}, .biases = {{1, 20'011}}});
  check({.shape = {12, 20'008}, .biases = {{1, 20'008}}}, {DType::bf16});
  check({.shape = {1, 200'003}, .mask = Shape{1, 200'003}}, {DType::bf16, DType::f32});
}

TEST_P(SoftmaxRoutes, RowsThatAreReadTwice) {
  check({.shape = {2, 300'007}}, {DType::bf16, DType::f64});
  check({.shape = {2, 180'001}, .mask = Shape{2, 180'001}, .biases = {{1, 180'001}}}, {DType::f32});
  check({.shape = {1, 1'100'003}}, {DType::f64});
}

TEST_P(SoftmaxRoutes, OtherAxes) {
  for (const Shape& shape : {Shape{2, 3, 301}, {3, 100, 37}, {1, 2501, 37}, {2, 9001, 3}}) {
    check({.shape = shape, .axis = 1});
    check({.shape = shape,
           .mask = Shape{1, shape[1], 1},
           .biases = {{1, shape[1], shape[2]}},
           .axis = 1});
  }
}

TEST_P(SoftmaxRoutes, ManyPlainRowsOfAFewClasses) {
  check({.shape = {190'001, 3}});
  check({.shape = {60'001, 10}, .input_offset = 1}, {DType::f16, DType::f64});
}

TEST_P(SoftmaxRoutes, DoublesInEveryCountThatAThreadHolds) {
  for (const std::int64_t length : {1000, 1500, 2000, 2500, 3000, 4000})
    check({.shape = {3, length}}, {DType::f64});
}

TEST_P(SoftmaxRoutes, WalksThroughManyRows) {
  check({.shape = {300'001, 17}, .mask = Shape{300'001, 1}}, {DType::bf16});
  check({.shape = {600'001, 3}, .mask = Shape{600'001, 1}}, {DType::f32});
  check({.shape = {67, 4, 1100, 21}, .mask = Shape{67, 1, 1, 21}, .biases = {{1, 4, 1100, 21}}},
        {DType::f16});
  check({.shape = {67, 4, 1100, 12}, .biases = {{67, 1, 1, 12}, {1, 4, 1100, 12}}}, {DType::f32});
}

TEST_P(SoftmaxRoutes, WalksWithAMaskThatStaysTheSame) {
  check({.shape = {70, 2100, 19}, .mask = Shape{1, 2100, 19}}, {DType::bf16});
  check({.shape = {1100, 1, 16'400}, .mask = Shape{1, 1, 16'400}}, {DType::f16});
}

TEST_P(SoftmaxRoutes, ALargeBias) {
  check({.shape = {5, 4300, 257}, .biases = {{1, 4300, 257}}}, {DType::bf16});
}

TEST_P(SoftmaxRoutes, TransposedMaskAndBias) {
  for (const std::int64_t n : {2, 60}) {
    check({.shape = {n, 2, 67, 67},
           .mask = Shape{1, 1, 67, 67},
           .biases = {{1, 2, 67, 67}},
           .transposed_operands = true},
          {DType::bf16, DType::f32});
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, SoftmaxRoutes, each_device(), device_name);

}  // namespace
}  // namespace warpfuse::testing
