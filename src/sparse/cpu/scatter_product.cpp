// A product with no plan. For several columns, each pattern of the batch is put in CSR form first.
#include <atomic>

#include "core/indexer.hpp"
#include "sparse/cpu/operands.hpp"
#include "sparse/cpu/places.hpp"
#include "sparse/cpu/room.hpp"
#include "sparse/cpu/solvers.hpp"
#include "sparse/cpu/spread.hpp"

namespace warpfuse::cpu::sparse {
namespace {

/// Whether each entry's row is in [0, row_count), and none is below the one before it.
bool ascends(const Indices& rows, std::int64_t count, std::int64_t row_count) {
  if (count > 0 && (rows[0] < 0 || rows[count - 1] >= row_count)) return false;
  std::atomic<bool> falls = false;
  for_each_part(count, 4 * kTaskSteps, [&](std::int64_t begin, std::int64_t end) {
    std::array<std::int64_t, Places::kBlock + 1> block;
    for (; begin < end && !falls.load(std::memory_order_relaxed); begin += Places::kBlock) {
      const std::int64_t length = std::min(Places::kBlock + 1, count - begin);
      read_indices(rows, begin, length, block.data());
      if (!std::is_sorted(block.begin(), block.begin() + length)) falls = true;
    }
  });
  return !falls;
}

bool is_csr(const ScatterProduct& problem) {
  return problem.entries.format == Format::csr && !problem.transposed;
}

bool spreads(const ScatterProduct& problem) { return problem.width == 1 && !is_csr(problem); }

/// The steps for one pattern, and for all the products that share it.
class Reduction {
 public:
  explicit Reduction(const ScatterProduct& problem) : problem_(problem) {
    for (const Dim& dim : problem.batch) {
      const bool moves = dim.strides[kRows] != 0 || dim.strides[kColumns] != 0;
      (moves ? patterns_ : sharing_).push_back(dim);
    }
    sharing_ = folded(sharing_);
    if (is_csr(problem_)) return;
    const std::int64_t count = problem.entries.count;
    order_at_ = round_up((problem.out_rows() + 1) * index_width(count), 8);
    columns_at_ = order_at_ + round_up(count * index_width(count), 8);
    bytes_ = columns_at_ + count * index_width(problem.x_rows());
  }

  [[nodiscard]] std::size_t scratch() const {
    const Ordering sorting{.entries = problem_.entries,
                           .transposed = problem_.transposed,
                           .sorted = is_csr(problem_),
                           .starts = {},
                           .columns = {},
                           .order = {}};
    return Room::needed(bytes_) + std::max(scratch_needed(sorting), scratch_needed(product_at({})));
  }

  void run(const Context& context) const {
    const Indexer<> pattern_at(patterns_);
    const std::int64_t patterns = iteration_count(patterns_);
    const std::int64_t steps =
        (problem_.entries.count + problem_.out_rows()) * problem_.width * iteration_count(sharing_);
    // Patterns that are too small to share among threads, and need no scratch, go to one each.
    if (patterns > 1 && steps < kTaskSteps && scratch() == 0) {
      return for_each_job(patterns, 8 * steps, [&](std::int64_t pattern) {
        Room room(context, bytes_);
        multiply(context, pattern_at(pattern), room);
      });
    }
    Room room(context, bytes_);
    for (std::int64_t pattern = 0; pattern < patterns; ++pattern) {
      multiply(context, pattern_at(pattern), room);
    }
  }

 private:
  /// With the caller's index arrays.
  [[nodiscard]] RowProduct product_at(const Offsets& offsets) const {
    RowProduct product;
    product.values = {problem_.values.advanced(offsets[kValues]), problem_.values.stride};
    product.x = moved(problem_.x, offsets[kIn]);
    product.out = moved(problem_.out, offsets[kOut]);
    product.width = problem_.width;
    product.batch = sharing_;
    product.source = problem_.entries.advanced(offsets[kRows], offsets[kColumns]);
    product.rows = product.source;
    product.rows.format = Format::csr;
    if (problem_.transposed) {
      std::swap(product.rows.rows, product.rows.columns);
      std::swap(product.rows.row_count, product.rows.column_count);
    }
    product.longest_row = problem_.entries.count;
    return product;
  }

  void multiply(const Context& context, const Offsets& offsets, Room& room) const {
    RowProduct product = product_at(offsets);
    Entries& rows = product.rows;
    if (!is_csr(problem_)) {
      const int width = index_width(rows.count);
      const Ordering sorting{
          .entries = product.source,
          .transposed = problem_.transposed,
          .sorted = product.source.format == Format::coo &&
                    ascends(rows.rows, rows.count, rows.row_count),
          .starts = {room.as<void>(), 1, width},
          .columns = {room.as<void>(columns_at_), 1, index_width(rows.column_count)},
          .order = {room.as<void>(order_at_), 1, width}};
      solve(context, sorting);
      rows.rows = sorting.starts;
      if (!sorting.sorted) {
        rows.columns = sorting.columns;
        product.order = sorting.order;
      }
    }
    solve(context, product);
  }

  const ScatterProduct& problem_;
  Loop patterns_;
  Loop sharing_;
  std::int64_t order_at_ = 0;
  std::int64_t columns_at_ = 0;
  std::int64_t bytes_ = 0;
};

}  // namespace
}  // namespace warpfuse::cpu::sparse

namespace warpfuse::cpu {

template <>
void solve(const Context& context, const sparse::ScatterProduct& problem) {
  if (sparse::spreads(problem)) return sparse::spread(context, problem);
  sparse::Reduction(problem).run(context);
}

template <>
std::size_t scratch_needed(const sparse::ScatterProduct& problem) {
  using namespace sparse;
  if (problem.empty()) return 0;
  return spreads(problem) ? spread_scratch(problem) : Reduction(problem).scratch();
}

}  // namespace warpfuse::cpu
