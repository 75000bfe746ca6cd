// Each of a few parts of the entries adds into its own copy of the result, and the copies are then
// added in order. Their number depends on the sizes alone.
#include "sparse/cpu/spread.hpp"

#include <bit>

#include "core/accumulator.hpp"
#include "core/indexer.hpp"
#include "sparse/cpu/kernels.hpp"
#include "sparse/cpu/operands.hpp"
#include "sparse/cpu/places.hpp"
#include "sparse/cpu/room.hpp"

namespace warpfuse::cpu::sparse {
namespace {

constexpr std::int64_t kMostCopies = 16;
/// How many entries ahead a COO product prefetches what they point at.
constexpr int kMissesAhead = 32;

/// A copy costs as much to clear and to add as an entry or two for each row.
std::int64_t most_parts(const ScatterProduct& problem) {
  const std::int64_t per_row = problem.entries.count / problem.out_rows();
  const std::uint64_t repaid = per_row < 3 ? 1 : clamped(per_row / 6, 2, kMostCopies);
  return static_cast<std::int64_t>(std::bit_floor(repaid));
}

struct Copies {
  explicit Copies(const ScatterProduct& problem)
      : dtype(product_dtype(problem.values, problem.x)),
        parts(problem.entries.count, kTaskSteps, most_parts(problem)),
        products(iteration_count(problem.batch)),
        steps(problem.entries.count + problem.out_rows()),
        // Products of one part each are shared among the copies instead.
        count(parts.count() > 1
                  ? parts.count()
                  : Parts(products, ceil_div(kTaskSteps, steps), kMostCopies).count()),
        pitch(round_up(problem.out_rows(), 8)) {}

  [[nodiscard]] std::int64_t bytes() const { return count * pitch * itemsize(wide_dtype(dtype)); }

  DType dtype;
  Parts parts;
  std::int64_t products;
  std::int64_t steps;
  std::int64_t count;
  std::int64_t pitch;
};

/// One product of the batch.
template <class T, class Sum>
class Spreader {
 public:
  Spreader(const ScatterProduct& problem, const Offsets& offsets, Known known)
      : problem_(problem),
        misses_cache_(!known.is_banded &&
                      problem.out_rows() > kCachedVectorBytes / std::int64_t{sizeof(Sum)}),
        entries_(problem.entries.advanced(offsets[kRows], offsets[kColumns])),
        values_(moved(as_column(problem.values), offsets[kValues])),
        x_(moved(problem.x, offsets[kIn])),
        out_(moved(problem.out, offsets[kOut])) {}

  /// Sets `sums` to the product of entries [begin, end).
  void sum(std::int64_t begin, std::int64_t end, Sum* sums) const {
    std::fill_n(sums, problem_.out_rows(), Sum{});
    const Indices& rows = entries_.rows;
    const Indices& columns = entries_.columns;
    const bool is_csr = entries_.format == Format::csr;
    if (!is_plain(values_) || !is_plain(x_) || columns.stride != 1 ||
        (is_csr ? !problem_.transposed : rows.stride != 1 || rows.width != columns.width)) {
      return add_by_blocks(begin, end, sums);
    }
    visit_index(columns, [&]<class Index>(Tag<Index>) {
      if (!is_csr) return add_by_entries<Index>(begin, end, sums);
      return misses_cache_ ? add_by_rows<Index, true>(begin, end, sums)
                           : add_by_rows<Index, false>(begin, end, sums);
    });
  }

  /// Writes rows [begin, end) from the copies.
  void write(Rows<Sum> sums, std::int64_t copies, std::int64_t begin, std::int64_t end) const {
    std::array<T, Places::kBlock> block;
    for (std::int64_t first = begin; first < end; first += Places::kBlock) {
      const std::int64_t count = std::min(Places::kBlock, end - first);
      Sum* totals = sums[0] + first;
      for (std::int64_t copy = 1; copy < copies; ++copy) {
        for (std::int64_t i = 0; i < count; ++i) totals[i] = totals[i] + sums[copy][first + i];
      }
      for (std::int64_t i = 0; i < count; ++i) block[i] = convert<T>(totals[i]);
      Transfers<T>::write({block.data(), 1}, count, 1, moved(out_, first * out_.row_stride));
    }
  }

 private:
  static bool is_plain(const Dense& vector) {
    return vector.dtype == kDTypeOf<T> && vector.row_stride == 1 && !has_signs(vector);
  }

  /// For the transpose of a CSR matrix, whose rows each have one element of x.
  template <class Index, bool PrefetchesSums>
  void add_by_rows(std::int64_t e, std::int64_t end, Sum* sums) const {
    const Entries entries = entries_;
    const T* values = values_.as<T>();
    const Index* columns = entries.columns.as<Index>();
    const Indices row_ends = entries.rows.advanced(entries.rows.stride);
    for (std::int64_t row = first_not_below(row_ends, entries.row_count, e);
         row < entries.row_count && e < end; ++row) {
      const auto x = convert<Sum>(x_.as<T>()[row]);
      __builtin_prefetch(values + e + kEntriesAhead);
      __builtin_prefetch(columns + e + kEntriesAhead);
      const std::int64_t row_end = std::min(row_ends[row], end);
      const Index* ahead = columns + (row_end < end - 2 * kPlacesAhead ? 2 * kPlacesAhead : 0);
#pragma GCC unroll 2
      for (; e < row_end; ++e) {
        if constexpr (PrefetchesSums) __builtin_prefetch(sums + ahead[e], 1);
        const std::int64_t column = columns[e];
        if (in_range(column, entries.column_count)) [[likely]] {
          sums[column] = sums[column] + convert<Sum>(values[e]) * x;
        }
      }
    }
  }

  /// For a COO matrix. Neighbours in one row add up in a register.
  template <class Index>
  void add_by_entries(std::int64_t begin, std::int64_t end, Sum* sums) const {
    const Index* from =
        (problem_.transposed ? entries_.rows : entries_.columns).template as<Index>();
    const Index* to = (problem_.transposed ? entries_.columns : entries_.rows).template as<Index>();
    const T* values = values_.as<T>();
    const T* x = x_.as<T>();
    const std::int64_t x_rows = problem_.x_rows();
    const std::int64_t out_rows = problem_.out_rows();
    const auto term = [&](std::int64_t e) {
      const std::int64_t column = from[e];
      return in_range(column, x_rows) ? convert<Sum>(values[e] * x[column]) : Sum{};
    };
    for (std::int64_t e = begin; e < end;) {
      const std::int64_t upcoming = std::min(e + kMissesAhead, end - 1);
      __builtin_prefetch(x + from[upcoming]);
      __builtin_prefetch(sums + to[upcoming]);
      const std::int64_t row = to[e];
      Sum sum = term(e);
      for (++e; e < end && to[e] == row; ++e) sum = sum + term(e);
      if (in_range(row, out_rows)) sums[row] = sums[row] + sum;
    }
  }

  void add_by_blocks(std::int64_t begin, std::int64_t end, Sum* sums) const {
    const std::int64_t x_rows = problem_.x_rows();
    const std::int64_t out_rows = problem_.out_rows();
    std::array<T, Places::kBlock> values;
    std::array<T, Places::kBlock> x;
    for (Places places(entries_, begin, end); places.next();) {
      const std::int64_t count = places.count;
      const std::int64_t* from = problem_.transposed ? places.rows.data() : places.columns.data();
      const std::int64_t* to = problem_.transposed ? places.columns.data() : places.rows.data();
      for (std::int64_t i = 0; i < count; ++i) __builtin_prefetch(sums + to[i], 1, 2);
      Transfers<T>::read(moved(values_, places.first * values_.row_stride), count, 1,
                         {values.data(), 1});
      Transfers<T>::gather(x_, x_rows, from, count, 1, x.data());
      for (std::int64_t i = 0; i < count; ++i) {
        if (!in_range(from[i], x_rows) || !in_range(to[i], out_rows)) continue;
        sums[to[i]] = sums[to[i]] + convert<Sum>(values[i] * x[i]);
      }
    }
  }

  const ScatterProduct& problem_;
  bool misses_cache_;
  Entries entries_;
  Dense values_;
  Dense x_;
  Dense out_;
};

template <class T, class Sum>
void spread_as(const ScatterProduct& problem, Known known, const Copies& copies, Rows<Sum> sums) {
  const Indexer<> batch(problem.batch);
  if (copies.parts.count() == 1) {
    return for_each_job(copies.count, kTaskSteps, [&](std::int64_t copy) {
      const Parts products(copies.products, 1, copies.count);
      for (std::int64_t i = products.begin(copy); i < products.end(copy); ++i) {
        const Spreader<T, Sum> spreader(problem, batch(i), known);
        spreader.sum(0, problem.entries.count, sums[copy]);
        spreader.write({sums[copy], 0}, 1, 0, problem.out_rows());
      }
    });
  }
  for (std::int64_t i = 0; i < copies.products; ++i) {
    const Spreader<T, Sum> spreader(problem, batch(i), known);
    for_each_job(copies.count, kTaskSteps, [&](std::int64_t copy) {
      spreader.sum(copies.parts.begin(copy), copies.parts.end(copy), sums[copy]);
    });
    for_each_part(problem.out_rows(), kTaskSteps, [&](std::int64_t begin, std::int64_t end) {
      spreader.write(sums, copies.count, begin, end);
    });
  }
}

}  // namespace

void spread(const Context& context, const ScatterProduct& problem, Known known) {
  const Copies copies(problem);
  Room room(context, copies.bytes());
  visit_product(copies.dtype, [&]<class T>(Tag<T>) {
    if (known.has_short_sums)
      return spread_as<T, T>(problem, known, copies, {room.as<T>(), copies.pitch});
    spread_as<T, Wide<T>>(problem, known, copies, {room.as<Wide<T>>(), copies.pitch});
  });
}

std::size_t spread_scratch(const ScatterProduct& problem) {
  return Room::needed(Copies(problem).bytes());
}

}  // namespace warpfuse::cpu::sparse
