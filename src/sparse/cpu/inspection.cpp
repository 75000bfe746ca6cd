// Surveys a pattern: its row starts, then its entries, then the lengths that it does not state.
#include <mutex>

#include "core/dispatch.hpp"
#include "sparse/cpu/places.hpp"
#include "sparse/cpu/room.hpp"

namespace warpfuse::cpu::sparse {
namespace {

/// Merges what `tally_part(begin, end)` gives for the parts of [0, total).
template <class TallyPart>
void tally_parts(Tally& tally, std::int64_t total, const TallyPart& tally_part) {
  std::mutex mutex;
  for_each_part(total, kTaskSteps, [&](std::int64_t begin, std::int64_t end) {
    const Tally part = tally_part(begin, end);
    const std::lock_guard lock(mutex);
    tally.merge(part);
  });
}

Tally tally_starts(const Inspection& problem, std::int64_t begin, std::int64_t end) {
  const Entries entries = problem.entries;
  Tally tally;
  for (std::int64_t i = begin; i < end; ++i) {
    if (is_wrong_start(entries, i, problem.padded)) Tally::lower(tally.wrong_row, i);
    if (i > 0) Tally::raise(tally.longest_row, entries.rows[i] - entries.rows[i - 1]);
  }
  return tally;
}

Tally tally_entries(const Entries entries, std::int64_t begin, std::int64_t end) {
  Tally tally;
  std::int64_t last_row = -1;
  std::int64_t last_column = -1;
  // One entry early, for the step from the part before. Noting an entry twice changes nothing.
  for_each_place(entries, std::max<std::int64_t>(begin - 1, 0), end,
                 [&](std::int64_t entry, std::int64_t row, std::int64_t column) {
                   tally.note(entries, entry, row, column);
                   tally.note_step(last_row, last_column, row, column);
                   last_row = row;
                   last_column = column;
                 });
  return tally;
}

/// Finds how many indices the fullest bucket has.
class Census {
 public:
  Census(const Indices& indices, std::int64_t extent, std::int64_t count)
      : indices_(indices),
        buckets_(std::min(extent, kLengthBuckets)),
        // Sorting a few indices costs less than clearing many buckets.
        sorts_(count < buckets_ / 32),
        words_(count > kMostEntriesCounted ? 0
               : sorts_                    ? count
                                           : buckets_) {}

  [[nodiscard]] std::int64_t bytes() const { return words_ * std::int64_t{sizeof(std::int32_t)}; }

  /// Of the first `count` indices.
  std::int64_t fullest(std::int64_t count, std::int32_t* words) const {
    if (words_ == 0) return 0;
    std::int32_t most = 0;
    if (sorts_) {
      for (std::int64_t i = 0; i < count; ++i) words[i] = bucket(i);
      std::sort(words, words + count);
      for (std::int64_t i = 0; i < count; ++i) most += words[i] == words[i - most] ? 1 : 0;
    } else {
      std::fill_n(words, buckets_, 0);
      for (std::int64_t i = 0; i < count; ++i) most = std::max(most, ++words[bucket(i)]);
    }
    return most;
  }

 private:
  [[nodiscard]] std::int32_t bucket(std::int64_t i) const {
    return static_cast<std::int32_t>(std::min(indices_[i] & (kLengthBuckets - 1), buckets_ - 1));
  }

  Indices indices_;
  std::int64_t buckets_;
  bool sorts_;
  std::int64_t words_;
};

struct Censuses {
  explicit Censuses(const Entries& entries)
      : rows(entries.rows, entries.format == Format::coo ? entries.row_count : 0, entries.count),
        columns(entries.columns, entries.column_count, entries.count) {}

  [[nodiscard]] std::int64_t bytes() const { return rows.bytes() + columns.bytes(); }

  Census rows;
  Census columns;
};

Tally inspect(const Context& context, const Inspection& problem) {
  const Entries& entries = problem.entries;
  Tally tally;
  std::int64_t count = entries.count;
  if (entries.format == Format::csr) {
    tally_parts(tally, entries.row_count + 1, [&](std::int64_t begin, std::int64_t end) {
      return tally_starts(problem, begin, end);
    });
    if (tally.wrong_row != Tally::kNever) return tally;
    count = clamped(entries.rows[entries.row_count], 0, count);
  }
  tally_parts(tally, count, [&](std::int64_t begin, std::int64_t end) {
    return tally_entries(entries, begin, end);
  });

  const Censuses censuses(entries);
  Room room(context, censuses.bytes());
  for_each_job(2, count, [&](std::int64_t job) {
    if (job == 0) {
      Tally::raise(tally.longest_row, censuses.rows.fullest(count, room.as<std::int32_t>()));
    } else {
      tally.longest_column =
          censuses.columns.fullest(count, room.as<std::int32_t>(censuses.rows.bytes()));
    }
  });
  return tally;
}

}  // namespace
}  // namespace warpfuse::cpu::sparse

namespace warpfuse::cpu {

template <>
void solve(const Context& context, const sparse::Inspection& problem) {
  *problem.out = sparse::inspect(context, problem).findings(problem.entries);
}

template <>
std::size_t scratch_needed(const sparse::Inspection& problem) {
  return sparse::Room::needed(sparse::Censuses(problem.entries).bytes());
}

}  // namespace warpfuse::cpu
