// Finds the elements that are not zero. Parts of a large matrix are counted first, which tells each
// where its entries go.
#include <numeric>

#include "core/dispatch.hpp"
#include "core/element_access.hpp"
#include "core/indexer.hpp"
#include "core/promotion.hpp"
#include "core/raw_element.hpp"
#include "sparse/cpu/operands.hpp"
#include "sparse/cpu/places.hpp"

namespace warpfuse::cpu::sparse {
namespace {

constexpr std::int64_t kRun = 1024;

/// Of each matrix's elements, in row-major order.
Parts parts_of(const Sparsifying& problem) {
  const std::int64_t matrices = std::max<std::int64_t>(iteration_count(problem.batch), 1);
  return {problem.entries.row_count * problem.entries.column_count, 4 * kTaskSteps,
          ceil_div(kMostTasks, matrices)};
}

/// One matrix of the batch.
template <class Bits>
class Sieve {
 public:
  Sieve(const Sparsifying& problem, const Offsets& offsets)
      : entries_(problem.entries.advanced(offsets[kRows], offsets[kColumns])),
        values_(moved(as_column(problem.values), offsets[kValues])),
        dense_(moved(problem.dense, offsets[kOut])),
        count_(problem.count.advanced(offsets[kIn])),
        counts_(problem.count.given()),
        flip_(problem.dense, problem.values),
        significant_(significant_bits(real_dtype(dense_.dtype))) {
    if (dense_.dtype == DType::c64) significant_ |= significant_ << 32U;
  }

  /// Among elements [begin, end).
  [[nodiscard]] std::int64_t count(std::int64_t begin, std::int64_t end) const {
    std::int64_t total = 0;
    for_each_run(begin, end, [&](std::int64_t, std::int64_t, const Bits* run, int length) {
      std::uint32_t found = 0;
      for (int i = 0; i < length; ++i) found += significant(run + i) != 0 ? 1 : 0;
      total += found;
    });
    return total;
  }

  /// Writes the entries among elements [begin, end), from `entry` on, and gives the one after them.
  [[nodiscard]] std::int64_t write(std::int64_t begin, std::int64_t end, std::int64_t entry) const {
    const bool is_csr = entries_.format == Format::csr;
    std::array<std::int64_t, kRun> found;
    for_each_run(begin, end,
                 [&](std::int64_t row, std::int64_t column, const Bits* run, int length) {
                   const std::int64_t first = std::min(entry, entries_.count);
                   if (is_csr && column == 0) entries_.rows.set(row, first);
                   const std::int64_t count = find(run, length, found.data());
                   const std::int64_t kept = std::min(count, entries_.count - first);
                   entry += count;
                   if (kept == 0) return;
                   for (std::int64_t i = 0; i < kept; ++i) {
                     store(value(first + i), flip_(load(run + found[i])));
                     found[i] += column;
                   }
                   write_indices(found.data(), kept, entries_.columns, first);
                   if (is_csr) return;
                   std::fill_n(found.begin(), kept, row);
                   write_indices(found.data(), kept, entries_.rows, first);
                 });
    return entry;
  }

  /// Writes what follows the last of `total` entries.
  void finish(std::int64_t total) const {
    const std::int64_t kept = std::min(total, entries_.count);
    if (counts_)
      count_.set(0, count_.width == 4 ? std::min<std::int64_t>(total, INT32_MAX) : total);
    for (std::int64_t entry = kept; entry < entries_.count; ++entry) {
      store(value(entry), Bits{});
      entries_.columns.set(entry, 0);
      if (entries_.format == Format::coo) entries_.rows.set(entry, 0);
    }
    if (entries_.format == Format::coo) return;
    const std::int64_t first_unwritten = entries_.column_count == 0 ? 0 : entries_.row_count;
    for (std::int64_t row = first_unwritten; row <= entries_.row_count; ++row) {
      entries_.rows.set(row, kept);
    }
  }

 private:
  [[nodiscard]] Bits* value(std::int64_t entry) const {
    return values_.as<Bits>() + entry * values_.row_stride;
  }

  /// The bits that make an element differ from zero.
  [[nodiscard]] auto significant(const Bits* element) const {
    const Bits bits = load(element);
    if constexpr (std::is_same_v<Bits, Bits128>) {
      return (bits.low | bits.high) & significant_;
    } else {
      return static_cast<Bits>(bits & static_cast<Bits>(significant_));
    }
  }

  /// Lists where a run is not zero. Groups of zeros are skipped whole, and nothing else branches.
  std::int64_t find(const Bits* run, int length, std::int64_t* found) const {
    constexpr int kGroup = 16;
    std::int64_t count = 0;
    const auto list = [&](int first, int end) {
      for (int i = first; i < end; ++i) {
        found[count] = i;
        count += significant(run + i) != 0 ? 1 : 0;
      }
    };
    int first = 0;
    for (; first + kGroup <= length; first += kGroup) {
      decltype(significant(run)) any = 0;
      for (int i = 0; i < kGroup; ++i) any |= significant(run + first + i);
      if (any != 0) list(first, first + kGroup);
    }
    list(first, length);
    return count;
  }

  /// Calls `f(row, column, run, length)` for dense runs that cover elements [begin, end).
  template <class F>
  void for_each_run(std::int64_t begin, std::int64_t end, const F& f) const {
    if (begin == end) return;
    const std::int64_t columns = entries_.column_count;
    const std::int64_t stride = dense_.column_stride;
    std::array<Bits, kRun> copy;
    for (std::int64_t row = begin / columns, column = begin % columns; begin < end;) {
      const std::int64_t length = std::min({kRun, columns - column, end - begin});
      const Bits* run = dense_.as<Bits>() + row * dense_.row_stride + column * stride;
      if (stride != 1) {
        for (std::int64_t i = 0; i < length; ++i) copy[i] = load(run + i * stride);
        run = copy.data();
      }
      f(row, column, run, static_cast<int>(length));
      begin += length;
      column += length;
      if (column == columns) ++row, column = 0;
    }
  }

  Entries entries_;
  Dense values_;
  Dense dense_;
  Indices count_;
  bool counts_;
  SignFlip flip_;
  std::uint64_t significant_;
};

template <class Bits>
void sparsify(const Sparsifying& problem) {
  const Parts parts = parts_of(problem);
  const Indexer<> batch(problem.batch);
  const std::int64_t matrices = iteration_count(problem.batch);
  const std::int64_t steps = parts.end(0) / 4 + problem.entries.count / parts.count();
  if (parts.count() == 1) {
    return for_each_job(matrices, steps, [&](std::int64_t matrix) {
      const Sieve<Bits> sieve(problem, batch(matrix));
      sieve.finish(sieve.write(0, parts.end(0), 0));
    });
  }

  std::array<std::int64_t, 2 * kMostTasks + 1> before{};
  const std::int64_t jobs = matrices * parts.count();
  for_each_job(jobs, steps, [&](std::int64_t job) {
    const std::int64_t part = job % parts.count();
    before[job + 1] =
        Sieve<Bits>(problem, batch(job / parts.count())).count(parts.begin(part), parts.end(part));
  });
  std::partial_sum(before.begin(), before.begin() + jobs + 1, before.begin());
  const bool only_counts = problem.entries.format == Format::coo && problem.entries.count == 0;
  for_each_job(jobs, only_counts ? 1 : steps, [&](std::int64_t job) {
    const Sieve<Bits> sieve(problem, batch(job / parts.count()));
    const std::int64_t part = job % parts.count();
    const std::int64_t first = before[job - part];
    if (!only_counts) (void)sieve.write(parts.begin(part), parts.end(part), before[job] - first);
    if (part + 1 == parts.count()) sieve.finish(before[job + 1] - first);
  });
}

}  // namespace
}  // namespace warpfuse::cpu::sparse

namespace warpfuse::cpu {

template <>
void solve(const Context& /*context*/, const sparse::Sparsifying& problem) {
  visit_bits(itemsize(problem.dense.dtype), [&]<class Bits>(Tag<Bits>) {
    if constexpr (sizeof(Bits) > 1) sparse::sparsify<Bits>(problem);
  });
}

template <>
std::size_t scratch_needed(const sparse::Sparsifying& /*problem*/) {
  return 0;
}

}  // namespace warpfuse::cpu
