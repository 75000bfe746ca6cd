// Sorts entries by row. A first pass deals them into buckets of neighbouring rows, and each bucket
// is then sorted by counting, within the cache. A small pattern is one bucket as it is.
#include <utility>

#include "sparse/cpu/places.hpp"
#include "sparse/cpu/room.hpp"
#include "sparse/cpu/solvers.hpp"

namespace warpfuse::cpu::sparse {
namespace {

constexpr std::int64_t kBucketEntries = 32 << 10;
constexpr std::int64_t kMostBuckets = 1024;
constexpr std::int64_t kMostDealers = 64;

template <class Word>
struct Record {
  Word entry;
  Word row;
  Word column;
};

/// Calls `f(entry, row, column)` in the sorted matrix's terms. Padding has the row past the last.
template <class F>
void for_each_record(const Ordering& problem, std::int64_t begin, std::int64_t end, const F& f) {
  const Entries entries = problem.entries;
  const bool transposed = problem.transposed;
  const std::int64_t past_last = problem.row_count();
  for_each_place(entries, begin, end,
                 [&](std::int64_t entry, std::int64_t row, std::int64_t column) {
                   const bool held = entries.holds(row, column);
                   if (transposed) std::swap(row, column);
                   f(entry, held ? row : past_last, held ? column : 0);
                 });
}

/// Sorts the records that `for_each(f)` gives, whose rows are in [first_row, end_row), into the
/// places from `first` on. `starts` itself does the counting.
template <class ForEach>
void sort_by_counting(const Ordering& problem, std::int64_t first_row, std::int64_t end_row,
                      std::int64_t first, const ForEach& for_each) {
  visit_index(problem.starts, [&]<class Index>(Tag<Index>) {
    const auto start = [starts = problem.starts](std::int64_t row) -> Index& {
      return starts.as<Index>()[row * starts.stride];
    };
    const Indices order = problem.order;
    const Indices columns = problem.columns;
    const std::int64_t count = problem.entries.count;
    for (std::int64_t row = first_row; row < end_row; ++row) start(row) = 0;
    for_each([&](std::int64_t, std::int64_t row, std::int64_t) { ++start(row); });
    auto next = static_cast<Index>(first);
    for (std::int64_t row = first_row; row < end_row; ++row) {
      next += std::exchange(start(row), next);
    }
    for_each([&](std::int64_t entry, std::int64_t row, std::int64_t column) {
      const std::int64_t place = start(row)++;
      if (!in_range(place, count)) return;  // another thread is changing the indices
      order.set(place, entry);
      if (columns.given()) columns.set(place, column);
    });
    // Each start has moved up to its row's end.
    next = static_cast<Index>(first);
    for (std::int64_t row = first_row; row < end_row; ++row) std::swap(start(row), next);
  });
}

struct Buckets {
  explicit Buckets(const Ordering& problem)
      : dealers(problem.entries.count, kBucketEntries, kMostDealers) {
    const Entries& entries = problem.entries;
    const std::int64_t wanted = Parts(entries.count, kBucketEntries, kMostBuckets).count();
    if (wanted == 1) return;
    shift = ceil_log2(ceil_div(problem.row_count() + 1, wanted));
    count = (problem.row_count() >> shift) + 1;
    word_bytes = index_width(std::max({entries.count, entries.row_count, entries.column_count}));
    table_bytes = dealers.count() * count * std::int64_t{sizeof(std::int64_t)};
    bytes = table_bytes + 3 * word_bytes * entries.count;
  }

  Parts dealers;  ///< the parts of the entries
  int shift = 0;  ///< from a row to its bucket
  std::int64_t count = 1;
  int word_bytes = 0;
  std::int64_t table_bytes = 0;
  std::int64_t bytes = 0;
};

template <class Word>
void sort_in_buckets(const Ordering& problem, const Buckets& buckets, Room& room) {
  auto* const table = room.as<std::int64_t>();
  auto* const records = room.as<Record<Word>>(buckets.table_bytes);
  const Parts& dealers = buckets.dealers;
  const std::int64_t count = problem.entries.count;
  const int shift = buckets.shift;
  const auto deal = [&](const auto& take) {
    for_each_job(dealers.count(), kTaskSteps, [&](std::int64_t dealer) {
      std::int64_t* places = table + dealer * buckets.count;
      for_each_record(
          problem, dealers.begin(dealer), dealers.end(dealer),
          [=](std::int64_t entry, std::int64_t row, std::int64_t column) {
            take(places[row >> shift]++, Record<Word>{Word(entry), Word(row), Word(column)});
          });
    });
  };

  std::fill_n(table, dealers.count() * buckets.count, 0);
  deal([](std::int64_t, const Record<Word>&) {});
  std::array<std::int64_t, kMostBuckets + 1> firsts{};
  for (std::int64_t bucket = 0, next = 0; bucket < buckets.count; firsts[++bucket] = next) {
    for (std::int64_t dealer = 0; dealer < dealers.count(); ++dealer) {
      next += std::exchange(table[dealer * buckets.count + bucket], next);
    }
  }
  deal([=](std::int64_t place, const Record<Word>& record) {
    if (place < count) records[place] = record;
  });

  for_each_job(buckets.count, kTaskSteps, [&](std::int64_t bucket) {
    const std::int64_t first_row = bucket << shift;
    const std::int64_t end_row = std::min((bucket + 1) << shift, problem.row_count() + 1);
    sort_by_counting(problem, first_row, end_row, firsts[bucket], [&](const auto& f) {
      for (std::int64_t i = firsts[bucket], end = firsts[bucket + 1]; i < end; ++i) {
        const auto [entry, row, column] = records[i];
        if (in_range(row - first_row, end_row - first_row)) f(entry, row, column);
      }
    });
  });
}

/// Writes starts [first_row, end_row), given each entry's row in ascending order.
void find_starts(const Indices rows, std::int64_t count, const Indices starts,
                 std::int64_t first_row, std::int64_t end_row) {
  std::int64_t latest = first_not_below(rows, count, first_row);
  for (std::int64_t row = first_row; row < end_row; ++row) starts.set(row, 0);
  for (std::int64_t entry = latest; entry < count; ++entry) {
    const std::int64_t row = rows[entry];
    if (!in_range(row - first_row, end_row - first_row - 1)) break;
    starts.set(row + 1, entry + 1);
  }
  for (std::int64_t row = first_row; row < end_row; ++row) {
    starts.set(row, latest = std::max(latest, starts[row]));
  }
}

void find_starts(const Ordering& problem) {
  const Entries& entries = problem.entries;
  const std::int64_t starts = problem.row_count() + 1;
  const std::int64_t shortest = kTaskSteps / (1 + entries.count / starts);
  for_each_part(starts, shortest, [&](std::int64_t begin, std::int64_t end) {
    if (entries.format == Format::csr && !problem.transposed) {
      for (std::int64_t row = begin; row < end; ++row) problem.starts.set(row, entries.rows[row]);
    } else {
      find_starts(problem.transposed ? entries.columns : entries.rows, entries.count,
                  problem.starts, begin, end);
    }
  });
}

}  // namespace
}  // namespace warpfuse::cpu::sparse

namespace warpfuse::cpu {

template <>
void solve(const Context& context, const sparse::Ordering& problem) {
  using namespace sparse;
  if (problem.sorted) return find_starts(problem);
  const Buckets buckets(problem);
  if (buckets.bytes == 0) {
    return sort_by_counting(problem, 0, problem.row_count() + 1, 0, [&](const auto& f) {
      for_each_record(problem, 0, problem.entries.count, f);
    });
  }
  Room room(context, buckets.bytes);
  if (buckets.word_bytes == 4) return sort_in_buckets<std::int32_t>(problem, buckets, room);
  sort_in_buckets<std::int64_t>(problem, buckets, room);
}

template <>
std::size_t scratch_needed(const sparse::Ordering& problem) {
  return problem.sorted ? 0 : sparse::Room::needed(sparse::Buckets(problem).bytes);
}

}  // namespace warpfuse::cpu
