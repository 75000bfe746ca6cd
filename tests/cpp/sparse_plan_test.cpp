// A plan's layout, its budget and its cuts, and the survey that they follow from.
#include "sparse/cuts.hpp"
#include "sparse/plan_layout.hpp"
#include "sparse/roster.hpp"
#include "sparse_fixture.hpp"

namespace warpfuse::testing {
namespace {

using namespace sparse_family;
using sparse::Survey;

constexpr std::int64_t kMillion = 1'000'000;
constexpr std::int64_t kPast32 = std::int64_t{1} << 31;
constexpr Survey kScattered{
    .checked = true, .lowest_diagonal = -kPast32, .highest_diagonal = kPast32};

Entries sizes(Format format, std::int64_t rows, std::int64_t columns, std::int64_t count,
              int width = 4) {
  return {format, {nullptr, 1, width}, {nullptr, 1, width}, rows, columns, count};
}

Survey band(std::int64_t lowest, std::int64_t highest) {
  return {.checked = true, .lowest_diagonal = lowest, .highest_diagonal = highest};
}

/// Of the starts, order and columns.
std::array<int, 3> widths(const Entries& entries, const Survey& survey, bool transpose = false) {
  const PlanLayout layout = plan_layout(entries, survey, transpose);
  return {layout.starts.width, layout.order.width, layout.columns.width};
}

TEST(SparseLayout, CsrKeepsOnlyColumnsThatAreNarrower) {
  const auto csr = [](std::int64_t columns, int width) {
    return sizes(Format::csr, 1000, columns, 50'000, width);
  };
  EXPECT_EQ(widths(csr(65'536, 4), kScattered), (std::array{0, 0, 2}));
  EXPECT_EQ(widths(csr(65'537, 4), kScattered), (std::array{0, 0, 0}));
  EXPECT_EQ(widths(csr(65'537, 8), kScattered), (std::array{0, 0, 4}));
  EXPECT_EQ(widths(csr(kPast32, 8), kScattered), (std::array{0, 0, 0}));
  EXPECT_EQ(widths(csr(100, 8), {}), (std::array{0, 0, 0}));
}

TEST(SparseLayout, OnlyEntriesOutOfOrderAreSorted) {
  const Entries coo = sizes(Format::coo, 1000, 1000, 50'000, 8);
  const Survey by_rows{.checked = true, .rows_ascend = true};
  const Survey by_both{.checked = true, .rows_ascend = true, .columns_ascend = true};
  EXPECT_EQ(widths(coo, by_rows), (std::array{4, 0, 2}));
  EXPECT_EQ(widths(coo, by_rows, true), (std::array{4, 4, 2}));
  EXPECT_EQ(widths(coo, by_both, true), (std::array{4, 0, 2}));
  EXPECT_EQ(widths(coo, {.rows_ascend = true}), (std::array{4, 4, 4}));
  EXPECT_EQ(widths(sizes(Format::csr, 1000, 1000, 50'000), by_both, true), (std::array{4, 4, 2}));
}

TEST(SparseLayout, SectionsWidenPast31Bits) {
  EXPECT_EQ(widths(sizes(Format::csr, 10, 10, kPast32 - 1, 8), {}, true), (std::array{4, 4, 4}));
  EXPECT_EQ(widths(sizes(Format::csr, 10, 10, kPast32, 8), {}, true), (std::array{8, 8, 4}));
  EXPECT_EQ(widths(sizes(Format::csr, kPast32, 10, 100, 8), {}, true), (std::array{4, 4, 8}));
}

TEST(SparseLayout, WindowFollowsANarrowBand) {
  const Entries entries = sizes(Format::csr, kMillion, kMillion, 9 * kMillion);
  constexpr std::int64_t kWidest = Window::kColumns - Window::kRowsServed - 1;
  EXPECT_FALSE(plan_layout(entries, band(-1000, kWidest - 999), false).columns.kept());
  for (const bool transpose : {false, true}) {
    const PlanLayout layout = plan_layout(entries, band(-1000, kWidest - 1000), transpose);
    ASSERT_EQ(layout.columns.width, 2);
    const std::int64_t row = 500'000;
    const std::int64_t lowest = row + (transpose ? 1000 - kWidest : -1000);
    for (const std::int64_t column : {lowest, lowest + kWidest + Window::kRowsServed}) {
      EXPECT_EQ(Window::column(layout.window.start(row), static_cast<std::uint16_t>(column)),
                column);
    }
  }
}

TEST(SparseLayout, DropsWhatBringsItWithinBudget) {
  const auto kept = [](Format format, std::int64_t rows, std::int64_t columns, std::int64_t count) {
    const Entries entries = sizes(format, rows, columns, count);
    const bool transpose = format == Format::csr;
    const PlanLayout layout = plan_layout(entries, kScattered, transpose);
    return std::array{layout.columns.kept(), layout.cuts.kept(),
                      layout.bytes <= plan_budget(entries, transpose)};
  };
  using enum Format;
  EXPECT_EQ(kept(coo, 1000, 1000, kMillion), (std::array{true, true, true}));
  EXPECT_EQ(kept(coo, 1000, kMillion, kMillion), (std::array{false, true, true}));
  EXPECT_EQ(kept(coo, 2 * kMillion, kMillion, 2'010'000), (std::array{false, false, true}));
  EXPECT_EQ(kept(coo, 20'000, kMillion, 20'100), (std::array{true, true, false}));
  EXPECT_EQ(kept(coo, 9 * kMillion, kMillion, 1000), (std::array{true, true, false}));
  EXPECT_EQ(kept(csr, kMillion, kMillion, 5 * kMillion), (std::array{true, true, true}));
  EXPECT_EQ(kept(csr, kMillion, kMillion, 50 * kMillion), (std::array{true, false, true}));
}

TEST(SparseLayout, RosterIsForSmallMatricesWithRoomForIt) {
  const auto listed = [](std::int64_t rows, std::int64_t count, std::int64_t longest) {
    const Entries entries = sizes(Format::csr, rows, 1000, count);
    const PlanLayout layout =
        plan_layout(entries, {.checked = true, .longest_row = longest}, false);
    EXPECT_LE(layout.bytes, plan_budget(entries, false));
    return layout.roster.kept();
  };
  EXPECT_TRUE(listed(5000, 30'000, 256));
  EXPECT_FALSE(listed(5000, 30'000, 16));
  EXPECT_FALSE(listed(5000, 30'000, 32'768));
  EXPECT_FALSE(listed(5000, 6000, 256));
  EXPECT_FALSE(listed(5000, 3 * kMillion, 1024));
}

TEST(SparseLayout, SectionsAreAlignedAndApart) {
  for (const Format format : kFormats) {
    for (const std::int64_t count : {0, 1, 3, 1001}) {
      for (const bool transpose : {false, true}) {
        const PlanLayout layout = plan_layout(sizes(format, 6, 9, count), kScattered, transpose);
        std::int64_t end = 0;
        for (const Section& section : {layout.starts, layout.order, layout.columns, layout.cuts}) {
          EXPECT_EQ(section.offset, round_up(end, kPlanAlignment));
          end = section.offset + section.bytes();
        }
        EXPECT_EQ(layout.words() * 4, round_up(end, kPlanAlignment));
      }
    }
  }
}

TEST(SparseLayout, UnusedColumnsCostNothing) {
  for (const Format format : kFormats) {
    EXPECT_LE(plan_layout(sizes(format, 5, std::int64_t{1} << 40, 3, 8), {}, false).bytes, 128);
  }
}

TEST(SparseCuts, BoundariesAscendAndSplitOnlyLongRows) {
  Integers starts = with_rows(200, 9, {3, 0, 0, 70, 1, 400, 0}).starts();
  const std::int64_t entries = starts.back();
  for (const std::int64_t whole_rows : {0, 70, 1000}) {
    Boundary previous{0, 0, false};
    for (std::int64_t item = 0; item < cut_count(200, entries, 64) * 64; item += 64) {
      const Cut cut = find_cut({starts.data(), 1, 8}, 200, entries, item);
      const Boundary next = boundary_at(cut, item, whole_rows);
      ASSERT_TRUE(next.row >= previous.row && next.entry >= previous.entry) << item;
      ASSERT_EQ(next.splits_row, next.entry != starts[next.row]) << item;
      ASSERT_TRUE(!next.splits_row || starts[next.row + 1] - starts[next.row] > whole_rows) << item;
      previous = next;
    }
    EXPECT_EQ(previous.row, 200);
    EXPECT_EQ(previous.entry, entries);
  }
}

class SparsePlans : public SparseFixture {};

TEST_P(SparsePlans, SurveyBoundsThePattern) {
  const Places diagonal{3, 5000, {0, 1, 2}, {3000, 3001, 3002}};
  const Places repeats = with_rows(2000, 900, {3, 0, 700});
  // Whether rows ascend, columns ascend, and entries are distinct.
  for (const auto& [places, format, flags] :
       {std::tuple{diagonal, Format::csr, std::array{true, true, true}},
        {repeats, Format::csr, {true, false, false}},
        {repeats.transposed(), Format::coo, {false, true, false}},
        {repeats.shuffled(), Format::coo, {false, false, false}}}) {
    const StoredPattern stored({places}, {format}, GetParam());
    const Survey survey = survey_of(stored.pattern);
    EXPECT_TRUE(survey.checked);
    EXPECT_EQ((std::array{survey.rows_ascend, survey.columns_ascend, survey.distinct}), flags);

    Integers in_row(places.row_count);
    Integers in_column(places.column_count);
    Integers diagonals;
    for (std::int64_t e = 0; e < places.size(); ++e) {
      ++in_row[places.rows[e]];
      ++in_column[places.columns[e]];
      diagonals.push_back(places.columns[e] - places.rows[e]);
    }
    EXPECT_EQ(survey.longest_row / std::ranges::max(in_row), 1);
    EXPECT_EQ(survey.longest_column / std::ranges::max(in_column), 1);
    EXPECT_TRUE(in_range(std::ranges::min(diagonals) - survey.lowest_diagonal, 1024));
    EXPECT_TRUE(in_range(survey.highest_diagonal - std::ranges::max(diagonals), 1024));
  }
}

TEST_P(SparsePlans, CutsLieAtEveryStep) {
  const Places places = with_rows(500, 90, {3, 0, 0, 70, 1, 400, 0});
  StoredPattern stored({places}, {}, GetParam());
  learn(stored.pattern, Known::survey);
  const Integers words = plan_of(stored.pattern, false)->integers();
  const Section cuts =
      plan_layout(sizes(Format::csr, 500, 90, places.size()), *stored.pattern.survey, false).cuts;

  Integers row_of_item;
  const Integers starts = places.starts();
  for (std::int64_t row = 0; row < 500; ++row) row_of_item.resize(starts[row + 1] + row + 1, row);
  ASSERT_GE((cuts.count - 1) * 64, std::ssize(row_of_item));
  row_of_item.resize(cuts.count * 64, 500);
  for (std::int64_t i = 0; i < cuts.count; ++i) {
    const std::int64_t row = row_of_item[i * 64];
    const auto cut = words.begin() + cuts.offset / 4 + i * 6;
    ASSERT_EQ(Integers(cut, cut + 6),
              (Integers{row, 0, starts[row], 0, starts[std::min<std::int64_t>(row + 1, 500)], 0}));
  }
}

TEST_P(SparsePlans, RosterListsRowsFromTheLongest) {
  const Integers lengths{3, 0, 4, 5, 9, 8, 1, 17, 70, 2, 128, 129};
  const auto length_of = [&](std::int64_t row) { return lengths[row % lengths.size()]; };
  constexpr std::int64_t kRows = 2501;
  const Places places = with_rows(kRows, 900, lengths);
  StoredPattern stored({places}, {}, GetParam());
  learn(stored.pattern, Known::survey);
  const Integers words = plan_of(stored.pattern, false)->integers();
  const Section section =
      plan_layout(sizes(Format::csr, kRows, 900, places.size()), *stored.pattern.survey, false)
          .roster;
  ASSERT_TRUE(section.kept());

  const Integers starts = places.starts();
  const auto ends = words.begin() + section.offset / 4;
  auto next = ends + Roster::kGrades;
  std::int64_t listed = 0;
  for (int grade = 0; grade < Roster::kGrades; ++grade) {
    const std::int64_t most = 8192 >> grade;
    for (std::int64_t row = 0; row < kRows; ++row) {
      if (length_of(row) > most || (most > 4 && length_of(row) <= most / 2)) continue;
      const ListedRow found(static_cast<std::uint64_t>(next[1]) << 32 |
                            static_cast<std::uint32_t>(next[0]));
      ASSERT_EQ((Integers{found.row(), found.begin(), found.length()}),
                (Integers{row, starts[row], length_of(row)}));
      next += 2;
      ++listed;
    }
    EXPECT_EQ(ends[grade], listed);
  }
  EXPECT_EQ(listed, kRows);
}

TEST_P(SparsePlans, EveryByteIsAsOnTheCpu) {
  const Places small = with_rows(301, 203, {3, 0, 0, 70, 1, 400, 0});
  const Places wide = with_rows(301, 80'001, {3, 0, 8});
  const Places banded = with_rows(70'001, 70'003, {0, 0, 1}, 900);
  for (const auto& [places, storage] : {std::pair{small, Storage{Format::csr}},
                                        {small, {Format::coo}},
                                        {small.shuffled(), {Format::coo}},
                                        {wide, {Format::csr, DType::i64}},
                                        {wide.shuffled(), {Format::coo, DType::i64}},
                                        {banded, {Format::csr}}}) {
    StoredPattern here({places}, storage, GetParam());
    StoredPattern on_cpu({places}, storage, Device::cpu());
    learn(here.pattern, Known::survey);
    on_cpu.pattern.survey = sparse::survey({}, on_cpu.pattern);
    for (const bool transpose : {false, true}) {
      // This one starts as zeros and the other as ones, so a byte left unwritten differs.
      const Shape shape = sparse::describe::plan(on_cpu.pattern, transpose).results[0].shape;
      std::vector<std::int32_t> words(shape[0]);
      sparse::plan({}, on_cpu.pattern, transpose, View(words.data(), shape));
      EXPECT_TRUE(std::ranges::equal(plan_of(here.pattern, transpose)->integers(), words))
          << places.column_count << " columns, transpose " << transpose;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, SparsePlans, each_device(), device_name);

}  // namespace
}  // namespace warpfuse::testing
