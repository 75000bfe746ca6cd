// Indices and plans that hold anything. Where a result is not defined, a call must still end and
// stay inside its arrays: their gaps show stray writes, and a sanitizer shows the rest.
#include "core/checks.hpp"
#include "sparse_fixture.hpp"

namespace warpfuse::testing {
namespace {

using enum DType;

Places valid() { return with_rows(600, 500, {3, 0, 0, 17, 1, 400, 5}); }

Places even() { return with_rows(600, 500, {9, 27, 0, 7}); }

/// All exact as doubles. The wide ones would be in range if cut to 32 bits.
Integers out_of_range(DType dtype, std::int64_t count) {
  if (dtype == i32) return {count, -1, INT32_MAX, INT32_MIN};
  return {count, -1, (std::int64_t{1} << 32) + 1, std::int64_t{1} << 62, INT64_MIN};
}

void spoil(Integers& indices, const Integers& wrong, std::size_t period) {
  for (std::size_t i = period / 2; i < indices.size(); i += period) {
    indices[i] = wrong[i / period % wrong.size()];
  }
}

std::vector<Integers> wrong_starts(const Places& places, DType dtype) {
  std::vector<Integers> wrong(5, places.starts());
  std::ranges::reverse(wrong[0]);
  spoil(wrong[1], out_of_range(dtype, places.size() + 1), 7);
  for (std::int64_t& start : wrong[2]) start = -start - 1;
  for (std::int64_t& start : wrong[3]) start *= 3;
  for (std::size_t i = 0; i < wrong[4].size(); ++i) wrong[4][i] = i % 2 == 0 ? 0 : places.size();
  return wrong;
}

class SparseInvalidRoutes : public SparseFixture {
 protected:
  void TearDown() override {
    if (!IsSkipped()) check_product({valid()}, {});  // the device still works
  }

  void survive_products(const sparse::Pattern& pattern, const sparse::MatmulOptions& options) {
    const Shape sides = options.transpose ? Shape{pattern.column_count, pattern.row_count}
                                          : Shape{pattern.row_count, pattern.column_count};
    for (const auto& [width, layout] :
         {std::pair{1, Layout::by_rows}, {1, Layout::padded}, {8, Layout::padded}}) {
      Tensor data(f32, pattern.columns.shape, GetParam());
      Tensor x(f32, {sides[1], width}, GetParam());
      Tensor out(f32, {sides[0], width}, GetParam(), layout);
      data.draw(random_);
      x.draw(random_);
      multiply(pattern, data, x, out, options);
      out.get();
      EXPECT_TRUE(data.get() == data.values && x.get() == x.values);
    }
  }

  void survive_the_rest(const sparse::Pattern& pattern) {
    const auto tensor = [&](DType dtype, const Shape& shape) {
      return Tensor(dtype, shape, GetParam(), Layout::spread);
    };
    const DType index_dtype = pattern.columns.dtype;
    Tensor values = tensor(f32, pattern.columns.shape);
    Tensor u(f32, {pattern.row_count, 4}, GetParam());
    Tensor v(f32, {pattern.column_count, 4}, GetParam());
    Tensor dense(f32, {pattern.row_count, pattern.column_count}, GetParam(), Layout::padded);
    Tensor indptr = tensor(index_dtype, {pattern.column_count + 1});
    Tensor indices = tensor(index_dtype, pattern.columns.shape);
    Tensor order = tensor(index_dtype, pattern.columns.shape);
    u.draw(random_);
    v.draw(random_);
    const Context context{.device = GetParam()};
    sparse::sddmm(context, pattern, u, v, values);
    sparse::to_dense(context, pattern, values, dense);
    sparse::pick(context, pattern, dense, values);
    sparse::compress(context, pattern, true, indptr, indices, order);
    if (pattern.format == Format::csr) sparse::expand_rows(context, pattern, indices);
    for (Tensor* written : {&values, &dense, &indptr, &indices, &order}) written->get();
  }

  /// The survey and plans are of the pattern as it was before `change`.
  template <class Change>
  void survive_change(const Places& places, const Storage& storage, const Change& change) {
    StoredPattern stored({places}, storage, GetParam());
    learn(stored.pattern, Known::survey);
    const std::array plans{plan_of(stored.pattern, false), plan_of(stored.pattern, true)};
    change(stored);
    for (const bool transpose : {false, true}) {
      survive_products(stored.pattern, {.plan = plans[transpose]->view, .transpose = transpose});
      survive_products(stored.pattern, {.transpose = transpose});
    }
    survive_the_rest(stored.pattern);
  }

  void survive_changed_starts(DType dtype) {
    for (const Places& places : {valid(), even()}) {
      for (const Integers& starts : wrong_starts(places, dtype)) {
        survive_change(places, {Format::csr, dtype},
                       [&](StoredPattern& stored) { stored.rows.set(starts); });
      }
    }
  }

  /// `word` gives each of the plan's words from its true value.
  template <class Word>
  void survive_plans(const Word& word) {
    const Places too_long_for_teams = with_rows(5, 500, {3, 17'000, 0, 40, 1});
    const Places band = with_rows(70'000, 70'000, {0, 0, 0, 0, 0, 0, 3}, 100);
    for (const auto& [places, format] : {std::pair{valid(), Format::csr},
                                         {valid().shuffled(), Format::coo},
                                         {even().shuffled(), Format::coo},
                                         {too_long_for_teams, Format::csr},
                                         {band, Format::csr}}) {
      StoredPattern stored({places}, {format}, GetParam());
      learn(stored.pattern, Known::survey);
      for (const bool transpose : {false, true}) {
        const auto plan = plan_of(stored.pattern, transpose);
        Integers words = plan->integers();
        std::ranges::transform(words, words.begin(), word);
        plan->set(words);
        survive_products(stored.pattern, {.plan = plan->view, .transpose = transpose});
        EXPECT_EQ(plan->integers(), words);
      }
    }
  }

  template <class ErrorType>
  void expect_survey_error(const StoredPattern& stored, const std::string& text) {
    try {
      survey_of(stored.pattern);
      ADD_FAILURE() << "no error; expected " << text;
    } catch (const ErrorType& error) {
      EXPECT_EQ(std::string(error.what()).substr(0, text.size()), text);
    }
  }
};

TEST_P(SparseInvalidRoutes, EntriesOutOfRangeArePadding) {
  for (const DType dtype : {i32, i64}) {
    for (const Format format : kFormats) {
      Places places = valid();
      spoil(places.columns, out_of_range(dtype, places.column_count), 11);
      if (format == Format::coo) spoil(places.rows, out_of_range(dtype, places.row_count), 13);
      if (format == Format::csr) std::fill(places.rows.end() - 50, places.rows.end(), 600);
      for (const Known known : {Known::nothing, Known::empty_survey}) {
        check_product({places}, {.storage = {format, dtype}, .known = known, .width = 4});
        check_product({places}, {.storage = {format, dtype}, .known = known});
        check_product({places}, {.storage = {format, dtype}, .known = known, .transpose = true});
      }
    }
  }
}

TEST_P(SparseInvalidRoutes, EntriesOfAMatrixWithoutColumns) {
  for (const Format format : kFormats) {
    for (const Known known : {Known::nothing, Known::empty_survey}) {
      check_product({{3, 0, {0, 2}, {0, 0}}}, {.storage = {format}, .known = known});
      check_product({{3, 0, {0, 2}, {0, 0}}}, {.storage = {format}, .known = known, .width = 4});
    }
  }
}

TEST_P(SparseInvalidRoutes, SurveyNamesTheFirstFault) {
  const Places places{3, 4, {0, 0, 2}, {1, 3, 0}};
  StoredPattern coo({places}, {Format::coo, i64}, GetParam());
  coo.columns.set(Integers{1, 4, -1});
  expect_survey_error<IndexError>(coo, "sparse.coo: col[1] is 4, out of range for shape (3, 4)");
  coo.rows.set(Integers{0, 0, -(std::int64_t{1} << 40)});
  expect_survey_error<IndexError>(coo, "sparse.coo: row[2] is -1099511627776, out of range");

  StoredPattern csr({places}, {}, GetParam());
  csr.columns.set(Integers{1, 3, -1});
  expect_survey_error<IndexError>(csr, "sparse.csr: indices[2] is -1, out of range");
  for (const auto& [starts, text] : {std::pair{Integers{1, 2, 2, 3}, "indptr[0] is 1; expected 0"},
                                     {{0, 2, 1, 3}, "indptr[2] is 1; expected at least indptr[1]"},
                                     {{0, 9, 9, 3}, "indptr[1] is 9; expected at most 3"},
                                     {{0, 2, 2, 2}, "indptr[3] is 2; expected 3"}}) {
    csr.rows.set(starts);
    expect_survey_error<ValueError>(csr, message("sparse.csr: ", text));
  }
}

TEST_P(SparseInvalidRoutes, WrongStartsWithoutASurvey) {
  const bool raises = !GetParam().is_cuda() || checks_device_values();
  for (const DType dtype : {i32, i64}) {
    for (const Integers& starts : wrong_starts(valid(), dtype)) {
      StoredPattern stored({valid()}, {Format::csr, dtype}, GetParam());
      stored.rows.set(starts);
      EXPECT_THROW(survey_of(stored.pattern), ValueError);
      if (raises) {
        EXPECT_THROW(survive_products(stored.pattern, {}), ValueError);
        EXPECT_THROW(survive_the_rest(stored.pattern), ValueError);
      } else {
        survive_products(stored.pattern, {});
        survive_products(stored.pattern, {.transpose = true});
        survive_the_rest(stored.pattern);
      }
    }
  }
}

TEST_P(SparseInvalidRoutes, CheckingFindsWrongStartsInABatch) {
  const Places places{2, 2, {0, 1}, {0, 1}};
  StoredPattern stored({places, places}, {.layout = Layout::reversed}, GetParam());
  stored.rows.set(Integers{0, 1, 1, 0, 2, 1});
  Tensor data(f32, {2}, GetParam());
  Tensor out(f32, {2, 2}, GetParam());
  const bool was_checking = checks_device_values();
  setenv("WARPFUSE_CHECK", "1", 1);
  std::string text;
  try {
    multiply(stored.pattern, data, data, out, {});
  } catch (const ValueError& error) {
    text = error.what();
  }
  if (!was_checking) unsetenv("WARPFUSE_CHECK");
  EXPECT_EQ(text,
            "sparse.matmul: indptr[1, 2] is 1; expected at least indptr[1, 1], since indptr cannot "
            "decrease");
  for (const auto value : out.get()) EXPECT_TRUE(std::isnan(value.real()));
}

TEST_P(SparseInvalidRoutes, NarrowStartsChangedAfterPlanning) { survive_changed_starts(i32); }
TEST_P(SparseInvalidRoutes, WideStartsChangedAfterPlanning) { survive_changed_starts(i64); }

TEST_P(SparseInvalidRoutes, IndicesChangedAfterPlanning) {
  // No window holds these columns, so the products read the caller's.
  const Places wide = with_rows(4, 70'000, {3, 0, 3000, 17});
  for (const auto& [places, storage] : {std::pair{wide, Storage{Format::csr}},
                                        {wide.shuffled(), {Format::coo}},
                                        {valid(), {Format::coo, i64}}}) {
    Places spoiled = places.shuffled();
    spoil(spoiled.rows, out_of_range(storage.rows, spoiled.row_count), 5);
    spoil(spoiled.columns, out_of_range(storage.columns, spoiled.column_count), 3);
    survive_change(places, storage, [&](StoredPattern& stored) {
      if (stored.pattern.format == Format::coo) stored.rows.set(spoiled.rows);
      stored.columns.set(spoiled.columns);
    });
  }
}

TEST_P(SparseInvalidRoutes, PlanOfZeros) {
  survive_plans([](std::int64_t) { return 0; });
}

TEST_P(SparseInvalidRoutes, PlanOfRandomBytes) {
  survive_plans([&](std::int64_t) { return static_cast<std::int32_t>(random_()); });
}

TEST_P(SparseInvalidRoutes, PlanWithPlausibleWrongWords) {
  survive_plans([&](std::int64_t word) {
    return word != 0 && random_() % 4 == 0 ? static_cast<std::int64_t>(random_() % 40'000) : word;
  });
}

INSTANTIATE_TEST_SUITE_P(Devices, SparseInvalidRoutes, each_device(), device_name);

}  // namespace
}  // namespace warpfuse::testing
