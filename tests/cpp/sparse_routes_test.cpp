// Sparse products by every route. Each test makes few launches, since a sanitizer runs them.
#include "sparse/plan_layout.hpp"
#include "sparse_fixture.hpp"

namespace warpfuse::testing {
namespace {

using enum DType;
using enum Layout;

constexpr Storage kCsr{Format::csr};
constexpr Storage kCoo{Format::coo};
constexpr std::optional<std::int64_t> kVector;

Places uneven() { return with_rows(310, 270, {3, 0, 0, 17, 1, 40, 5}); }

/// With a plan, a GPU gives each row of this one an equal team.
Places even() { return with_rows(310, 270, {9, 27, 0, 7, 16}); }

/// A GPU cuts this one into shares even with a plan.
Places too_long_for_teams() {
  Integers lengths{3, 0, 0, 17, 1, 40, 5};
  lengths.resize(100, 6);
  lengths[50] = 17'000;
  return with_rows(100, 270, lengths);
}

class SparseRoutes : public SparseFixture {
 protected:
  /// A plan that keeps the entries' order, one that sorts them, and both routes that have none.
  void check_each_route(const Places& places, ProductCase c) {
    for (const Known known : {Known::plan, Known::nothing}) {
      c.known = known;
      c.storage.format = Format::csr;
      check_product({places}, c);
      c.storage.format = Format::coo;
      check_product({places.shuffled()}, c);
    }
  }

  void check_all_knowledge(const Places& places, const Storage& storage) {
    for (const Known known : {Known::nothing, Known::empty_survey, Known::survey, Known::plan}) {
      for (const bool transpose : {false, true}) {
        check_product({places}, {.storage = storage, .known = known, .transpose = transpose});
        check_product({places},
                      {.storage = storage, .known = known, .transpose = transpose, .width = 8});
      }
    }
  }

  void check_dtypes(std::optional<std::int64_t> width) {
    for (const DType dtype : kSparseDTypes) {
      check_each_route(uneven(), {.data_dtype = dtype, .width = width});
      check_product({even()}, {.data_dtype = dtype, .width = width});
      check_product({too_long_for_teams()}, {.data_dtype = dtype, .width = width});
    }
  }

  void check_long_row(std::int64_t length) {
    Integers lengths(700);
    lengths[0] = lengths[351] = lengths[699] = length;
    lengths[352] = 2;
    const Places places = with_rows(700, 900, lengths);
    check_each_route(places, {});
    check_each_route(places, {.data_dtype = f64, .width = 3});
    check_product({places}, {.data_dtype = f16, .width = 16});
    check_product({places}, {.data_dtype = c128, .data_batch = {2}});
    check_product({places}, {.transpose = true});
  }

  /// With values that round, so that the order of adding shows.
  void check_same_bits(const Places& places, const Storage& storage, bool transpose) {
    StoredPattern stored({places}, storage, GetParam());
    learn(stored.pattern, Known::survey);
    const auto plan = plan_of(stored.pattern, transpose);
    const Places a = transpose ? places.transposed() : places;
    for (const std::int64_t width : {1, 12}) {
      Tensor data(f32, {a.size()}, GetParam());
      Tensor x(f32, {a.column_count, width}, GetParam());
      Tensor planned(f32, {a.row_count, width}, GetParam());
      Tensor planless(f32, {a.row_count, width}, GetParam());
      data.draw(random_, 0.1);
      x.draw(random_, 1.0 / 7);
      multiply(stored.pattern, data, x, planned, {.plan = plan->view, .transpose = transpose});
      multiply(stored.pattern, data, x, planless, {.transpose = transpose});
      EXPECT_TRUE(planned.get() == planless.get()) << "width " << width;
    }
  }
};

TEST_P(SparseRoutes, Csr) { check_all_knowledge(uneven(), kCsr); }
TEST_P(SparseRoutes, SortedCoo) { check_all_knowledge(uneven(), kCoo); }
TEST_P(SparseRoutes, CooSortedByColumn) { check_all_knowledge(uneven().transposed(), kCoo); }
TEST_P(SparseRoutes, UnsortedCoo) { check_all_knowledge(uneven().shuffled(), kCoo); }
TEST_P(SparseRoutes, WideCsr) { check_all_knowledge(uneven(), {Format::csr, i64}); }
TEST_P(SparseRoutes, WideCoo) { check_all_knowledge(uneven().shuffled(), {Format::coo, i64}); }

TEST_P(SparseRoutes, VectorsOfEachDType) { check_dtypes(kVector); }
TEST_P(SparseRoutes, PackedRowsOfEachDType) { check_dtypes(16); }
TEST_P(SparseRoutes, OddRowsOfEachDType) { check_dtypes(5); }

TEST_P(SparseRoutes, MixedDTypes) {
  for (const auto& [data, x] : {std::pair{f16, f32},
                                {f32, bf16},
                                {f16, bf16},
                                {f64, f32},
                                {f32, c64},
                                {c64, f64},
                                {c128, f16},
                                {f32, i32},
                                {bf16, i64}}) {
    for (const auto width : {kVector, std::optional<std::int64_t>(6)}) {
      ProductCase c{.data_dtype = data, .x_dtype = x, .width = width};
      check_product({uneven()}, c);
      c.storage = kCoo;
      c.known = Known::nothing;
      check_product({uneven()}, c);
    }
  }
}

TEST_P(SparseRoutes, StridedIndicesAndValues) {
  for (const Layout layout : {spread, reversed, unaligned}) {
    check_each_route(uneven(), {.storage = {.rows = i32, .columns = i64, .layout = layout},
                                .data_layout = layout,
                                .x_layout = layout});
    check_each_route(uneven(), {.storage = {.rows = i64, .columns = i32, .layout = layout},
                                .transpose = layout == spread,
                                .width = 4,
                                .data_layout = layout});
  }
}

TEST_P(SparseRoutes, WindowThatFollowsTheDiagonal) {
  const Places band = with_rows(140'000, 150'000, {2, 0, 0, 0, 1, 0, 0}, 50'000);
  for (const bool transpose : {false, true}) {
    check_product({band}, {.transpose = transpose});
    check_product({band}, {.transpose = transpose, .width = 2});
    check_product({band.transposed()}, {.storage = {Format::coo, i64}, .transpose = transpose});
  }
}

TEST_P(SparseRoutes, ColumnsThatNoWindowHolds) {
  const Places wide = with_rows(300, 70'000, {9, 0, 31});
  for (const DType dtype : {i32, i64}) {
    check_each_route(wide, {.storage = {.rows = dtype}});
    check_each_route(wide, {.storage = {.rows = dtype}, .width = 2});
  }
  check_product({with_rows(50, 65'536, {200})}, {});
}

TEST_P(SparseRoutes, Widths) {
  for (const std::int64_t width : {1, 2, 3, 16, 33, 64, 130, 600}) {
    check_each_route(with_rows(90, 70, {3, 0, 17, 1, 40}), {.width = width});
  }
}

TEST_P(SparseRoutes, EveryWidthOfTheLastBlock) {
  const Places places = with_rows(9, 70, {3, 0, 17});
  for (std::int64_t width = 2; width <= 140; ++width) {
    check_product({places}, {.width = width});
    if (width <= 40) check_product({places}, {.data_dtype = c128, .width = width});
  }
}

TEST_P(SparseRoutes, LayoutsOfXAndOut) {
  for (const auto& [x, out] : {std::pair{by_columns, by_rows},
                               {by_rows, by_columns},
                               {by_columns, by_columns},
                               {unaligned, by_rows},
                               {by_rows, unaligned},
                               {padded, padded},
                               {reversed, spread}}) {
    check_each_route(uneven(), {.width = 20, .x_layout = x, .out_layout = out});
  }
}

TEST_P(SparseRoutes, OperandsWorthCopying) {
  for (const Layout layout : {by_columns, unaligned}) {
    check_each_route(with_rows(500, 400, {40}), {.width = 33, .x_layout = layout});
  }
}

TEST_P(SparseRoutes, XFirst) {
  for (const bool transpose : {false, true}) {
    check_each_route(uneven(), {.transpose = transpose, .x_first = true});
    check_each_route(uneven(),
                     {.transpose = transpose, .x_first = true, .width = 3, .x_batch = {2}});
  }
}

TEST_P(SparseRoutes, LargeResultWhoseRowsLieAcrossMemory) {
  const Places places = with_rows(20'000, 20'000, {2, 0, 1, 3});
  check_product({places}, {.x_first = true, .width = 27, .x_batch = {2}});
  check_product({places}, {.transpose = true, .x_first = true, .data_dtype = c64, .width = 56});
}

TEST_P(SparseRoutes, Batches) {
  check_each_route(uneven(), {.data_batch = {3}});
  check_each_route(uneven(), {.width = 1, .x_batch = {20}});
  check_each_route(uneven(), {.data_dtype = f16, .width = 8, .data_batch = {3}, .x_batch = {3}});
  check_each_route(uneven(), {.width = 1, .data_batch = {2, 1}, .x_batch = {5}});
  check_each_route(uneven(), {.x_dtype = f64, .width = 3, .data_batch = {2}, .x_batch = {3, 1}});
}

TEST_P(SparseRoutes, BatchesOfPatterns) {
  const std::vector<Places> patterns{with_rows(60, 50, {1, 9}, 0, 1), with_rows(60, 50, {5}, 0, 2),
                                     with_rows(60, 50, {10, 0}, 0, 3)};
  for (const Storage& storage : {kCsr, kCoo}) {
    for (const bool transpose : {false, true}) {
      ProductCase c{.storage = storage, .known = Known::nothing, .transpose = transpose};
      check_product(patterns, c);
      c.width = 4;
      c.data_batch = {3};
      c.x_batch = {2, 1};
      check_product(patterns, c);
    }
  }
}

TEST_P(SparseRoutes, ConjugatesAndNegatives) {
  for (const int signs : {0, 1, 2, 4, 8, 16, 32, 21, 63}) {
    ProductCase c{.data_dtype = c64,
                  .width = 1 + signs % 3,
                  .conjugate_data = signs % 2 == 0,
                  .conjugate_x = signs % 3 == 0,
                  .signs = signs};
    check_product({uneven()}, c);
    c.known = Known::nothing;
    c.transpose = true;
    check_product({uneven()}, c);
  }
  for (const std::int64_t width : {1, 2}) {
    check_product({too_long_for_teams()}, {.data_dtype = c64, .width = width, .signs = 0b10011});
  }
  check_each_route(uneven(), {.data_dtype = f32, .x_dtype = c64, .signs = 0b111001});
  check_each_route(uneven(), {.data_dtype = f16, .signs = 0b100000});
}

TEST_P(SparseRoutes, EvenRows) {
  for (const std::int64_t length : {1, 4, 27, 64}) {
    check_each_route(with_rows(1000, 1000, {length}), {});
    check_product({with_rows(1000, 1000, {length})}, {.width = 16});
  }
}

TEST_P(SparseRoutes, EvenRowsInEveryForm) {
  for (const std::int64_t width : {1, 3, 20, 64, 260}) {
    check_product({even()}, {.width = width});
    check_product({even()}, {.transpose = true, .width = width, .out_layout = by_columns});
    check_product({even().shuffled()}, {.storage = kCoo, .width = width, .data_batch = {3}});
    check_product({even()}, {.data_dtype = c64, .width = width, .signs = 0b10011});
    check_product({with_rows(310, 70'000, {9, 27, 0})}, {.width = width, .x_layout = reversed});
    for (const Layout layout : {spread, reversed}) {
      check_product({even()}, {.storage = {.rows = i64, .layout = layout},
                               .width = width,
                               .data_layout = layout,
                               .out_layout = layout});
    }
  }
}

TEST_P(SparseRoutes, EvenRowsThatFillTheChip) {
  const Places band = with_rows(70'001, 80'000, {2, 5, 0, 1}, 3000);
  check_product({band}, {.width = 8});
  check_product({band}, {.transpose = true, .width = 72});
}

TEST_P(SparseRoutes, FewLongRows) {
  for (const std::int64_t length : {200, 600, 9000}) {
    check_product({with_rows(7, 900, {length, length / 2})}, {});
    check_product({with_rows(7, 900, {length})}, {.data_dtype = c128, .data_batch = {2}});
  }
}

TEST_P(SparseRoutes, RowsOfEveryGrade) {
  for (const std::int64_t longest : {256, 2048, 16'384}) {
    Integers lengths{0};
    for (std::int64_t length = 2; length <= longest; length *= 2) {
      lengths.insert(lengths.end(), {length / 2 + 1, 1, length, 0});
    }
    const Places places = with_rows(std::ssize(lengths), 900, lengths);
    check_product({places}, {});
    check_product({places}, {.data_dtype = c128, .data_batch = {3}});
    check_product({places.shuffled()}, {.storage = {Format::coo, i64}, .data_dtype = bf16});
  }
}

TEST_P(SparseRoutes, EmptyRows) {
  Integers lengths(20'000);
  lengths[9000] = 3;
  check_each_route(with_rows(20'000, 10, lengths), {});
  check_each_route(with_rows(20'000, 10, lengths), {.width = 4});
}

TEST_P(SparseRoutes, EmptyDimensions) {
  for (const Places& places : {Places{5, 4}, Places{0, 4}, Places{5, 0}, Places{0, 0}}) {
    check_each_route(places, {});
    check_each_route(places, {.transpose = true, .data_dtype = bf16, .width = 3});
  }
  check_each_route(uneven(), {.width = 0});
  check_each_route(uneven(), {.data_batch = {0}});
}

TEST_P(SparseRoutes, RowsOf300) { check_long_row(300); }
TEST_P(SparseRoutes, RowsOf3000) { check_long_row(3000); }
TEST_P(SparseRoutes, RowsOf100000) { check_long_row(100'000); }

TEST_P(SparseRoutes, PastTheFineCuts) {
  const Places places = with_rows(100'000, 100'000, {3, 0, 60, 21});
  ASSERT_GT(places.row_count + places.size(), 1 << 21);
  check_product({places}, {});
  check_product({places}, {.width = 4});
  check_product({places}, {.known = Known::nothing});
}

TEST_P(SparseRoutes, SeveralSharesToABlock) {
  const Places places = with_rows(250, 300, {3, 0, 60, 21, 2500});
  ASSERT_GT(66 * places.size(), 1 << 23);
  check_product({places}, {.data_batch = {66}});
  check_product({places}, {.known = Known::nothing, .data_batch = {66}});
}

TEST_P(SparseRoutes, SlicesOfALargeXInTurn) {
  check_product({with_rows(200, 50'000, {3, 0, 60, 21, 900})}, {.width = 132});
}

TEST_P(SparseRoutes, PlanWithoutCutsOrColumns) {
  Integers lengths(25, 1);
  lengths[7] = 2;
  const Places places = with_rows(1'040'000, 1000, lengths).shuffled();
  const sparse_family::Entries sizes{Format::coo, {}, {}, places.row_count, 1000, places.size()};
  const auto layout = sparse_family::plan_layout(sizes, {.checked = true}, false);
  ASSERT_FALSE(layout.cuts.kept() || layout.columns.kept());
  check_product({places}, {.storage = kCoo});
  check_product({places}, {.storage = kCoo, .width = 2});
}

TEST_P(SparseRoutes, TransposeOfALargeScatteredMatrix) {
  check_product({with_rows(1'000'000, 1'000'000, {5})}, {.transpose = true, .data_dtype = f64});
}

TEST_P(SparseRoutes, LargeUnsortedMatrixWithLongRows) {
  Integers lengths(300'000, 6);
  lengths[17] = lengths[299'999] = 70'000;
  check_product({with_rows(300'000, 100'000, lengths).shuffled()},
                {.storage = kCoo, .data_dtype = c128});
}

TEST_P(SparseRoutes, PlanInScratchGivesTheSameBits) {
  const Places places = with_rows(400, 300, {3, 0, 900, 1, 40});
  for (const bool transpose : {false, true}) {
    check_same_bits(places, kCsr, transpose);
    check_same_bits(places.shuffled(), kCoo, transpose);
  }
}

TEST_P(SparseRoutes, ThreeEntriesAmongATrillionColumns) {
  constexpr std::int64_t kColumns = std::int64_t{1} << 40;
  const Places places{5, kColumns, {1, 1, 4}, {kColumns - 1, 0, (std::int64_t{1} << 32) + 1}};
  Tensor data(f32, {3}, GetParam());
  Tensor x(f32, {1}, GetParam());
  data.set(Integers{1, 2, 4});
  x.set(Integers{10});
  x.view.shape = {kColumns};
  x.view.strides = {0};
  for (const Format format : kFormats) {
    for (const Known known : {Known::nothing, Known::empty_survey, Known::survey}) {
      StoredPattern stored({places}, {format, i64}, GetParam());
      learn(stored.pattern, known);
      Tensor out(f32, {5}, GetParam());
      EXPECT_LT(sparse::describe::matmul(stored.pattern, data, x).scratch_bytes, 1 << 20);
      multiply(stored.pattern, data, x, out, {});
      expect_values(out, {0, 30, 0, 0, 40});
    }
  }
}

TEST_P(SparseRoutes, NarrowResults) {
  for (const Format format : kFormats) {
    const StoredPattern stored({{2, 2, {0, 1, 1}, {1, 0, 1}}}, {format}, GetParam());
    Tensor data(f32, {3}, GetParam());
    Tensor x(i32, {2}, GetParam());
    Tensor out(f32, {2}, GetParam());
    data.set(Integers{1, 2, 3});
    x.set(Integers{10, 100});
    with_scratch(sparse::describe::matmul(stored.pattern, data, x), [&](Context context) {
      context.narrow_results = true;
      sparse::matmul(context, stored.pattern, data, x, out);
    });
    expect_values(out, {100, 320});
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, SparseRoutes, each_device(), device_name);

}  // namespace
}  // namespace warpfuse::testing
