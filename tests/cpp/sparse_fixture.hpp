// Runs Sparse operators with only the scratch described, and checks them against plain loops.
#pragma once

#include <memory>
#include <optional>

#include "core/message.hpp"
#include "sparse_arrays.hpp"

namespace warpfuse::testing {

/// What a call is told of its pattern.
enum class Known : std::uint8_t { nothing, empty_survey, survey, plan };

struct ProductCase {
  Storage storage{};
  Known known = Known::plan;
  bool transpose = false;
  bool x_first = false;
  DType data_dtype = DType::f32;
  DType x_dtype = data_dtype;
  std::optional<std::int64_t> width{};  ///< else x is a vector
  Layout data_layout = Layout::by_rows;
  Layout x_layout = Layout::by_rows;
  Layout out_layout = x_layout;
  Shape data_batch{};
  Shape x_batch{};
  bool conjugate_data = false;
  bool conjugate_x = false;
  int signs = 0;  ///< see `set_signs`
};

/// Two bits for each array make it lazily conjugated, and negated.
inline void set_signs(int signs, std::initializer_list<Tensor*> tensors) {
  for (Tensor* tensor : tensors) {
    tensor->view.conjugate = (signs & 1) != 0;
    tensor->view.negated = (signs & 2) != 0;
    signs >>= 2;
  }
}

inline std::complex<double> conjugate_if(bool conjugate, std::complex<double> value) {
  return conjugate ? std::conj(value) : value;
}

/// Sums of small integers are exact, but for one rounding to 16 bits.
inline void expect_values(Tensor& result, const Values& expected) {
  const Values found = result.get();
  const double rounding = itemsize(result.view.dtype) == 2 ? rounding_of(result.view.dtype) : 0;
  ASSERT_EQ(found.size(), expected.size());
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (found[i] == expected[i]) continue;
    ASSERT_LE(std::abs(found[i] - expected[i]), rounding * std::abs(expected[i]))
        << "element " << i << " is " << found[i] << ", not " << expected[i];
  }
}

class SparseFixture : public OnEachDevice {
 protected:
  sparse::Survey survey_of(const sparse::Pattern& pattern) {
    sparse::Survey survey;
    with_scratch(sparse::describe::survey(pattern),
                 [&](const Context& context) { survey = sparse::survey(context, pattern); });
    return survey;
  }

  void learn(sparse::Pattern& pattern, Known known) {
    if (known == Known::empty_survey) pattern.survey.emplace();
    if (known >= Known::survey) pattern.survey = survey_of(pattern);
  }

  std::unique_ptr<Tensor> plan_of(const sparse::Pattern& pattern, bool transpose) {
    const Description description = sparse::describe::plan(pattern, transpose);
    auto plan = std::make_unique<Tensor>(DType::i32, description.results[0].shape, GetParam());
    with_scratch(description,
                 [&](const Context& context) { sparse::plan(context, pattern, transpose, *plan); });
    return plan;
  }

  void multiply(const sparse::Pattern& pattern, const View& data, const View& x, const View& out,
                const sparse::MatmulOptions& options) {
    with_scratch(
        sparse::describe::matmul(pattern, data, x, out, options),
        [&](const Context& context) { sparse::matmul(context, pattern, data, x, out, options); });
  }

  /// Several patterns are the last batch axis.
  void check_product(const std::vector<Places>& patterns, const ProductCase& c) {
    SCOPED_TRACE(message(
        c.storage.format == Format::csr ? "csr " : "coo ", c.storage.rows, " ",
        patterns[0].row_count, "x", patterns[0].column_count, " known ", static_cast<int>(c.known),
        " transpose ", c.transpose, " x_first ", c.x_first, " ", c.data_dtype, " ", c.x_dtype,
        " width ", c.width.value_or(-1), " layouts ", static_cast<int>(c.x_layout), " ",
        static_cast<int>(c.out_layout), " batches ", c.data_batch, c.x_batch, " signs ", c.signs));
    StoredPattern stored(patterns, c.storage, GetParam());
    sparse::Pattern& pattern = stored.pattern;
    learn(pattern, c.known);
    const bool transposed = c.transpose != c.x_first;
    const auto plan = c.known == Known::plan ? plan_of(pattern, transposed) : nullptr;
    const sparse::MatmulOptions options{plan ? std::optional(plan->view) : std::nullopt,
                                        c.transpose, c.conjugate_data, c.conjugate_x, c.x_first};

    const std::int64_t depth = transposed ? pattern.row_count : pattern.column_count;
    Tensor data(c.data_dtype, joined(c.data_batch, {patterns[0].size()}), GetParam(),
                c.data_layout);
    Tensor x(c.x_dtype,
             !c.width    ? Shape{depth}
             : c.x_first ? joined(c.x_batch, {*c.width, depth})
                         : joined(c.x_batch, {depth, *c.width}),
             GetParam(), c.x_layout);
    const ResultSpec spec = sparse::describe::matmul(pattern, data, x, {}, options).results[0];
    Tensor out(spec.dtype, spec.shape, GetParam(), c.out_layout);
    set_signs(c.signs, {&data, &x, &out});
    data.draw(random_);
    x.draw(random_);
    multiply(pattern, data, x, out, options);
    expect_values(out, expected_product(patterns, c, data.values, x.values));
  }

  std::mt19937 random_{3};

 private:
  static Values expected_product(const std::vector<Places>& patterns, const ProductCase& c,
                                 const Values& data, const Values& x) {
    const Shape pattern_batch{std::ssize(patterns)};
    Shape batch{1, 1};
    for (const Shape& own : {c.data_batch, c.x_batch, pattern_batch}) {
      for (int axis = 0; axis < own.size(); ++axis) {
        if (own[axis] != 1) batch[2 - own.size() + axis] = own[axis];
      }
    }
    const std::int64_t width = c.width.value_or(1);
    const auto place = [&](std::int64_t matrix, std::int64_t rows, std::int64_t row,
                           std::int64_t j) {
      return matrix * rows * width + (c.x_first ? j * rows + row : row * width + j);
    };
    Values out;
    for (std::int64_t b = 0; b < element_count(batch); ++b) {
      const Places& stored = patterns[b % patterns.size()];
      const Places a = c.transpose != c.x_first ? stored.transposed() : stored;
      const std::int64_t first_value = matrix_at(c.data_batch, batch, b) * a.size();
      const std::int64_t x_matrix = matrix_at(c.x_batch, batch, b);
      out.resize(out.size() + a.row_count * width);
      for (std::int64_t e = 0; e < a.size(); ++e) {
        for (std::int64_t j = 0; a.holds(e) && j < width; ++j) {
          out[place(b, a.row_count, a.rows[e], j)] +=
              conjugate_if(c.conjugate_data, data[first_value + e]) *
              conjugate_if(c.conjugate_x, x[place(x_matrix, a.column_count, a.columns[e], j)]);
        }
      }
    }
    return out;
  }
};

}  // namespace warpfuse::testing
