// To and from dense matrices, and between CSR and COO.
#include "sparse_fixture.hpp"

namespace warpfuse::testing {
namespace {

using enum DType;
using enum Layout;

struct DenseCase {
  Storage storage{};
  Known known = Known::nothing;
  DType dtype = f32;
  Layout layout = by_rows;
  Shape batch{};
  Integers counts{};  ///< one for each matrix, or none
  int signs = 0;
};

Places with_duplicates() { return with_rows(70, 30, {3, 0, 0, 17, 1, 90, 5}); }

Places with_padding() { return {3, 4, {0, 0, 0, 1, 2, 3, 3}, {1, 4, 1, -1, 3, 0, 2}}; }

class SparseConversionRoutes : public SparseFixture {
 protected:
  /// `to_dense`, and its transpose.
  void check_dense(const std::vector<Places>& patterns, const DenseCase& c) {
    SCOPED_TRACE(message(c.storage.format == Format::csr ? "csr " : "coo ", c.dtype, " known ",
                         static_cast<int>(c.known), " layout ", static_cast<int>(c.layout)));
    StoredPattern stored(patterns, c.storage, GetParam());
    sparse::Pattern& pattern = stored.pattern;
    learn(pattern, c.known);
    const Shape values_shape = joined(c.batch, {patterns[0].size()});
    const Shape dense_shape = joined(c.batch, {pattern.row_count, pattern.column_count});
    Tensor data(c.dtype, values_shape, GetParam(), c.layout);
    Tensor picked(c.dtype, values_shape, GetParam(), c.layout);
    Tensor source(c.dtype, dense_shape, GetParam(), c.layout);
    Tensor dense(c.dtype, dense_shape, GetParam(), c.layout);
    Tensor counts(c.storage.columns, c.batch, GetParam());
    set_signs(c.signs, {&data, &dense, &source, &picked});
    data.draw(random_);
    source.draw(random_);
    if (!c.counts.empty()) counts.set(c.counts);
    const auto count = c.counts.empty() ? std::nullopt : std::optional(counts.view);

    with_scratch(sparse::describe::to_dense(pattern, data, count), [&](const Context& context) {
      sparse::to_dense(context, pattern, data, dense, count);
    });
    with_scratch(sparse::describe::pick(pattern, source, count), [&](const Context& context) {
      sparse::pick(context, pattern, source, picked, count);
    });

    Values sums(source.values.size());
    Values picks(data.values.size());
    for (std::int64_t b = 0; b < element_count(c.batch); ++b) {
      const Places& a = patterns[b % patterns.size()];
      for (std::int64_t e = 0; e < a.size(); ++e) {
        if (!a.holds(e) || (count && e >= c.counts[b])) continue;
        const std::int64_t place = (b * a.row_count + a.rows[e]) * a.column_count + a.columns[e];
        sums[place] += data.values[b * a.size() + e];
        picks[b * a.size() + e] = source.values[place];
      }
    }
    expect_values(dense, sums);
    expect_values(picked, picks);
  }

  /// About a third of the elements are not 0.
  void check_from_dense(std::int64_t rows, std::int64_t columns, std::int64_t room,
                        const DenseCase& c) {
    SCOPED_TRACE(message(c.storage.format == Format::csr ? "csr " : "coo ", rows, "x", columns,
                         " room ", room, " ", c.dtype, " layout ", static_cast<int>(c.layout)));
    const sparse::FromDenseOptions options{c.storage.format, room, c.storage.columns};
    Tensor dense(c.dtype, joined(c.batch, {rows, columns}), GetParam(), c.layout);
    const Description description = sparse::describe::from_dense(dense, options);
    const auto result = [&](int i) {
      return Tensor(description.results[i].dtype, description.results[i].shape, GetParam(),
                    c.layout);
    };
    Tensor data = result(0);
    Tensor found_rows = result(1);
    Tensor found_columns = result(2);
    Tensor count = result(3);
    set_signs(c.signs, {&dense, &data});
    dense.draw(random_);
    Values elements = dense.values;
    for (auto& element : elements) element *= random_() % 3 == 0 ? 1 : 0;
    dense.set(elements);
    with_scratch(description, [&](const Context& context) {
      sparse::from_dense(context, dense, data, found_rows, found_columns, count, options);
    });

    Values values;
    Integers all_rows;
    Integers all_columns;
    Integers counts(element_count(c.batch));
    for (std::int64_t b = 0; b < element_count(c.batch); ++b) {
      Places kept{rows, columns};
      for (std::int64_t i = 0; i < rows * columns; ++i) {
        if (elements[b * rows * columns + i] == 0.0 || ++counts[b] > room) continue;
        values.push_back(elements[b * rows * columns + i]);
        kept.rows.push_back(i / columns);
        all_columns.push_back(i % columns);
      }
      const bool csr = options.format == Format::csr;
      for (const std::int64_t row : csr ? kept.starts() : kept.rows) all_rows.push_back(row);
      if (!csr) all_rows.resize((b + 1) * room);
      all_columns.resize((b + 1) * room);
      values.resize((b + 1) * room);
    }
    expect_values(data, values);
    EXPECT_EQ(found_rows.integers(), all_rows);
    EXPECT_EQ(found_columns.integers(), all_columns);
    EXPECT_EQ(count.integers(), counts);
  }

  void check_compress(const Places& places, const Storage& storage, bool transpose) {
    SCOPED_TRACE(message(storage.format == Format::csr ? "csr " : "coo ", transpose));
    const StoredPattern stored({places}, storage, GetParam());
    const Places a = transpose ? places.transposed() : places;
    Tensor indptr(storage.columns, {a.row_count + 1}, GetParam(), storage.layout);
    Tensor indices(storage.columns, {a.size()}, GetParam(), storage.layout);
    Tensor order(storage.columns, {a.size()}, GetParam(), storage.layout);
    with_scratch(sparse::describe::compress(stored.pattern, transpose),
                 [&](const Context& context) {
                   sparse::compress(context, stored.pattern, transpose, indptr, indices, order);
                 });

    const auto row_of = [&](std::int64_t e) { return a.holds(e) ? a.rows[e] : a.row_count; };
    Integers expected(a.size());
    std::iota(expected.begin(), expected.end(), 0);
    std::ranges::stable_sort(expected, {}, row_of);
    Places sorted{a.row_count, a.column_count};
    for (const std::int64_t e : expected) {
      sorted.rows.push_back(row_of(e));
      sorted.columns.push_back(a.holds(e) ? a.columns[e] : 0);
    }
    EXPECT_EQ(indptr.integers(), sorted.starts());
    EXPECT_EQ(indices.integers(), sorted.columns);
    EXPECT_EQ(order.integers(), expected);
  }
};

TEST_P(SparseConversionRoutes, DuplicatesAddInEachDType) {
  for (const DType dtype : kSparseDTypes) {
    check_dense({with_duplicates()}, {.dtype = dtype});
    check_dense({with_duplicates().shuffled()}, {{Format::coo, i64}, Known::survey, dtype});
  }
}

TEST_P(SparseConversionRoutes, ManyDuplicatesOfOnePlace) {
  for (const Known known : {Known::nothing, Known::empty_survey}) {
    check_dense({with_rows(3, 1, {0, 20'000, 1})}, {.known = known, .dtype = bf16});
  }
}

TEST_P(SparseConversionRoutes, DistinctEntriesInEachLayout) {
  for (const Layout layout : {by_rows, by_columns, unaligned, padded, spread, reversed}) {
    for (const Format format : kFormats) {
      check_dense({with_rows(90, 75, {1, 0, 1})},
                  {{format, i32, i64, layout}, Known::survey, f16, layout, {2}});
    }
  }
}

TEST_P(SparseConversionRoutes, BatchesCountsAndSigns) {
  const std::vector<Places> patterns{with_rows(20, 9, {1, 9}), with_rows(20, 9, {5}, 0, 2)};
  for (const Format format : kFormats) {
    const Integers counts{0, 57, 100, 1000, -4, 1};
    check_dense(patterns, {{format}, Known::nothing, f32, by_rows, {3, 2}, counts});
    check_dense(patterns, {{format, i64}, Known::nothing, f16, by_columns, {3, 2}, counts});
    check_dense({patterns[0]}, {{format}, Known::survey, f64, spread, {3, 2}, counts});
    for (const int signs : {0b00010001, 0b11001100, 0b01101110}) {
      check_dense({patterns[0]},
                  {.storage = {format}, .dtype = c64, .counts = {40}, .signs = signs});
    }
  }
}

TEST_P(SparseConversionRoutes, PaddingAndEmptyDimensions) {
  for (const Places& places :
       {with_padding(), Places{5, 4}, Places{0, 4}, Places{3, 0, {1}, {0}}}) {
    for (const Format format : kFormats) {
      check_dense({places}, {{format}});
      check_dense({places}, {{format}, Known::empty_survey});
    }
  }
}

TEST_P(SparseConversionRoutes, FromDenseWithAnyRoom) {
  for (const Format format : kFormats) {
    for (const std::int64_t room : {0, 1, 2000, 9000}) check_from_dense(130, 101, room, {{format}});
    check_from_dense(1, 70'000, 30'000, {{format, i64}});
    check_from_dense(70'000, 1, 20'000, {{format}});
    check_from_dense(0, 4, 3, {{format}});
    check_from_dense(4, 0, 3, {{format}});
  }
}

TEST_P(SparseConversionRoutes, FromDenseInEachDTypeAndLayout) {
  for (const Format format : kFormats) {
    for (int i = 0; i < 6; ++i) {
      check_from_dense(33, 48, 540,
                       {.storage = {format, i % 2 == 0 ? i32 : i64},
                        .dtype = kSparseDTypes[i],
                        .layout = static_cast<Layout>((i + static_cast<int>(format)) % 6),
                        .batch = {2, 2},
                        .signs = 3 * i % 16});
    }
  }
}

TEST_P(SparseConversionRoutes, Compress) {
  const Places large = with_rows(70'000, 300, {0, 2, 0, 0, 0, 1});
  for (const bool transpose : {false, true}) {
    check_compress(with_duplicates(), {Format::csr, i64, i32, spread}, transpose);
    check_compress(with_duplicates().shuffled(), {Format::coo, i32, i64, reversed}, transpose);
    check_compress(large.shuffled(), {Format::coo}, transpose);
    for (const Format format : kFormats) {
      check_compress(with_padding(), {format}, transpose);
      check_compress({0, 3}, {format}, transpose);
    }
  }
}

TEST_P(SparseConversionRoutes, ExpandRows) {
  Integers lengths(9000);
  lengths[2] = lengths[8000] = 3000;
  for (const Places& a :
       {with_duplicates(), with_rows(9000, 5, lengths), with_padding(), Places{}}) {
    for (const Storage& storage : {Storage{}, Storage{Format::csr, i32, i64, spread}}) {
      const StoredPattern stored({a}, storage, GetParam());
      Tensor rows(storage.columns, {a.size()}, GetParam(), storage.layout);
      with_scratch(sparse::describe::expand_rows(stored.pattern), [&](const Context& context) {
        sparse::expand_rows(context, stored.pattern, rows);
      });
      Integers expected = a.rows;
      std::ranges::replace(expected, a.row_count, 0);
      EXPECT_EQ(rows.integers(), expected);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, SparseConversionRoutes, each_device(), device_name);

}  // namespace
}  // namespace warpfuse::testing
