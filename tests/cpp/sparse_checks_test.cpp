// What the Sparse operators refuse, from shapes and addresses alone.
#include <gtest/gtest.h>

#include <array>
#include <string>

#include "warpfuse/warpfuse.hpp"

namespace warpfuse::sparse {
namespace {

using enum DType;

constexpr std::int64_t kHuge = std::int64_t{1} << 40;

View sized(DType dtype, const Shape& shape) { return {nullptr, dtype, shape}; }

/// 2 by 3, with 4 entries.
Pattern small() { return csr(sized(i32, {4}), sized(i32, {3}), 2, 3); }

template <class ErrorType = ValueError, class Call>
void expect_error(const std::string& text, const Call& call) {
  try {
    call();
    ADD_FAILURE() << "no error; expected " << text;
  } catch (const ErrorType& error) {
    EXPECT_NE(std::string(error.what()).find(text), std::string::npos) << error.what();
  }
}

TEST(SparseChecks, Patterns) {
  const auto survey_of = [](const Pattern& pattern) { return [=] { describe::survey(pattern); }; };
  const View four = sized(i32, {4});
  expect_error("sparse.csr: indptr has shape (4,); expected 3", survey_of(csr(four, four, 2, 3)));
  expect_error("sparse.coo: row has shape (3,); expected 4",
               survey_of(coo(sized(i32, {3}), four, 2, 3)));
  expect_error<TypeError>("col has dtype uint32", survey_of(coo(four, sized(u32, {4}), 2, 3)));
  expect_error("col has shape ()", survey_of(coo(four, sized(i32, {}), 2, 3)));
  expect_error("shape is (2, -1)", survey_of(coo(four, four, 2, -1)));
  expect_error("expected sizes from 0 to 2^56", survey_of(csr(four, four, INT64_MAX, 1)));
  expect_error("row has shape (2, 4); expected one dimension",
               survey_of(coo(sized(i32, {2, 4}), four, 2, 3)));

  Pattern pattern = small();
  expect_error("no survey", [&] { describe::plan(pattern, false); });
  pattern.survey = {.checked = true, .lowest_diagonal = INT64_MIN, .highest_diagonal = INT64_MAX};
  expect_error("survey has", [&] { describe::plan(pattern, true); });
}

TEST(SparseChecks, Products) {
  const auto product = [](const View& data, const View& x, bool x_first = false) {
    return [=] { return describe::matmul(small(), data, x, {}, {.x_first = x_first}).results[0]; };
  };
  const View data = sized(f32, {4});
  EXPECT_EQ(product(sized(f32, {5, 1, 4}), sized(f32, {6, 3, 7}))().shape, (Shape{5, 6, 2, 7}));
  EXPECT_EQ(product(sized(f32, {5, 4}), sized(f32, {2}), true)().shape, (Shape{5, 3}));
  EXPECT_EQ(product(data, sized(i32, {3}))().dtype, f64);
  expect_error("data has shape (1,); expected 4", product(sized(f32, {1}), sized(f32, {3})));
  expect_error<TypeError>("data has dtype int32", product(sized(i32, {4}), sized(f32, {3})));
  expect_error<TypeError>("x has dtype bool", product(data, sized(boolean, {3})));
  expect_error("x has shape (2, 3); expected 3 rows", product(data, sized(f32, {2, 3})));
  expect_error("x has shape (2, 3); expected 2 columns", product(data, sized(f32, {2, 3}), true));
  expect_error("do not broadcast", product(sized(f32, {5, 4}), sized(f32, {6, 3, 1})));
  expect_error("the limit is 2^56", product(sized(f32, {kHuge, 4}), sized(f32, {3, kHuge})));
  const Shape deepest{1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 4};
  expect_error("17 dimensions", product(sized(f32, deepest), sized(f32, {3, 1})));
}

TEST(SparseChecks, Plans) {
  Pattern pattern = small();
  const auto with_plan = [&](const View& plan) {
    return [&, plan] {
      describe::matmul(pattern, sized(f32, {4}), sized(f32, {3}), {}, {.plan = plan});
    };
  };
  expect_error("no survey", with_plan(sized(i32, {12})));
  pattern.survey.emplace();
  const Shape shape = describe::plan(pattern, false).results[0].shape;
  EXPECT_NO_THROW(with_plan(sized(i32, shape))());
  expect_error("plan has shape (1,)", with_plan(sized(i32, {1})));
  expect_error<TypeError>("plan has dtype int64", with_plan(sized(i64, shape)));
  View strided = sized(i32, shape);
  strided.strides = {2};
  expect_error("expected a contiguous array", with_plan(strided));
  alignas(16) std::array<std::int32_t, 64> words{};
  expect_error("aligned to 16 bytes", with_plan(View(&words[1], shape)));
}

TEST(SparseChecks, ResultsMayNotOverlapInputs) {
  const std::array<std::int32_t, 2> diagonal{0, 1};
  const View indices(diagonal.data(), {2});
  const std::array<float, 2> data{2, 3};
  std::array<float, 2> x{5, 7};
  expect_error("out overlaps x", [&] {
    matmul({}, coo(indices, indices, 2, 2), View(data.data(), {2}), View(x.data(), {2}),
           View(x.data(), {2}));
  });
  EXPECT_EQ(x, (std::array<float, 2>{5, 7}));
}

TEST(SparseChecks, Samples) {
  const auto sample = [](const Pattern& pattern, const View& u, const View& v,
                         const std::optional<Shape>& batch = {}) {
    return [=] { describe::sddmm(pattern, u, v, {.batch = batch}); };
  };
  const View u = sized(f32, {5, 2, 8});
  const View v = sized(f32, {3, 8});
  expect_error("u has shape (3, 8); expected 2 rows", sample(small(), v, v));
  expect_error("v has shape (3,); expected 8 columns", sample(small(), u, sized(f32, {3})));
  expect_error<TypeError>("u has dtype int32", sample(small(), sized(i32, {2}), sized(i32, {3})));
  expect_error("batch has shape (4,)", sample(small(), u, v, Shape{4}));
  expect_error("sums over an axis of indices",
               sample(csr(sized(i32, {5, 4}), sized(i32, {3}), 2, 3), u, v, Shape{}));
}

TEST(SparseChecks, IndicesTooNarrowForTheirResults) {
  const View four = sized(i32, {4});
  const Pattern tall = csr(four, sized(i32, {kHuge + 1}), kHuge, 3);
  expect_error("sparse.tocoo: row would be int32", [&] { describe::expand_rows(tall); });
  expect_error("sparse.tocsr: indices would be int32", [&] { describe::compress(tall, true); });
  const Pattern full = coo(sized(i32, {kHuge}), sized(i32, {kHuge}), 2, 3);
  expect_error("indptr would be int32", [&] { describe::compress(full, false); });

  const View wide = sized(f32, {1, kHuge});
  expect_error("indices would be int32", [&] { describe::from_dense(wide, {.nnz = 1}); });
  EXPECT_NO_THROW(describe::from_dense(wide, {.nnz = 1, .index_dtype = i64}));
  expect_error("nnz is -1", [&] { describe::from_dense(wide, {.nnz = -1}); });
  expect_error<TypeError>("index_dtype is int16",
                          [&] { describe::from_dense(wide, {.index_dtype = i16}); });
  expect_error("the limit is 2^56",
               [&] { describe::to_dense(coo(four, four, kHuge, kHuge), sized(f32, {4})); });
}

}  // namespace
}  // namespace warpfuse::sparse
