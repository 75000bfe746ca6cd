// Cuts a product into jobs, each a share of the rows and entries for one panel, and then joins the
// sums of rows that several shares have a part of. The cuts depend on sizes and the pattern alone.
#include <atomic>

#include "core/indexer.hpp"
#include "core/promotion.hpp"
#include "cpu/cache.hpp"
#include "sparse/cpu/operands.hpp"
#include "sparse/cpu/packing.hpp"
#include "sparse/cpu/panel.hpp"
#include "sparse/cpu/places.hpp"
#include "sparse/cpu/room.hpp"
#include "sparse/cpu/solvers.hpp"
#include "sparse/cpu/spread.hpp"
#include "sparse/signs.hpp"

namespace warpfuse::cpu::sparse {
namespace {

constexpr std::int64_t kNoRow = -1;

struct Schedule {
  explicit Schedule(const RowProduct& problem)
      : dtype(product_dtype(problem.values, problem.x)),
        packing(problem.x, dtype, problem.rows.column_count, problem.width, problem.rows.count, kIn,
                {&problem.batch}),
        panel_width(std::min(problem.width, kPanelWidth)),
        panels_across(ceil_div(problem.width, kPanelWidth)),
        panels(panels_across * iteration_count(problem.batch)) {
    constexpr std::int64_t kBytesPerStep = 32;
    constexpr std::int64_t kCoarsestPlannedStep = 256;
    const std::int64_t items = problem.rows.row_count + problem.rows.count;
    const std::int64_t steps_per_item = 1 + panel_width * itemsize(dtype) / kBytesPerStep;
    // A small product is still worth cutting in two, or four.
    const std::int64_t share_steps =
        panels > 1 ? kTaskSteps : clamped(items * steps_per_item / 4, kTaskSteps / 4, kTaskSteps);
    const Parts parts(items, share_steps / steps_per_item,
                      ceil_div(kMostTasks, std::max<std::int64_t>(panels, 1)));
    // Three shares would keep two threads as long as four.
    const std::int64_t even_count = std::int64_t{1} << ceil_log2(parts.count());
    step = round_up(ceil_div(items, even_count), kCoarsestPlannedStep);
    shares = ceil_div(items, step);
    job_steps = parts.end(0) * steps_per_item * kTaskSteps / share_steps;
    // A share has a part of at most two rows: the one that it starts in, and the one it ends in.
    if (shares > 1 && problem.longest_row > step) row_parts = 2 * shares * panels;
  }

  [[nodiscard]] std::int64_t sums_at() const { return round_up(packing.bytes(), kCacheLine); }
  [[nodiscard]] std::int64_t rows_at() const {
    return sums_at() + row_parts * panel_width * itemsize(wide_dtype(dtype));
  }
  [[nodiscard]] std::int64_t bytes() const {
    return rows_at() + row_parts * std::int64_t{sizeof(std::int64_t)};
  }

  DType dtype;
  Packing packing;
  std::int64_t panel_width;
  std::int64_t panels_across;
  std::int64_t panels;  ///< in the whole batch
  std::int64_t step;    ///< a share's items
  std::int64_t shares;
  std::int64_t job_steps;
  std::int64_t row_parts = 0;
};

template <class T>
class Jobs {
 public:
  Jobs(const RowProduct& problem, const Schedule& schedule, Room& room)
      : problem_(problem),
        schedule_(schedule),
        batch_(problem.batch),
        part_sums_{room.as<Wide<T>>(schedule.sums_at()), schedule.panel_width},
        part_rows_(room.as<std::int64_t>(schedule.rows_at())) {}

  void run() const {
    std::fill_n(part_rows_, schedule_.row_parts, kNoRow);
    for_each_job(schedule_.panels * schedule_.shares, schedule_.job_steps,
                 [&](std::int64_t job) { run_share(job); });
    if (schedule_.row_parts == 0) return;
    for (std::int64_t panel = 0; panel < schedule_.panels; ++panel) join_parts(panel);
  }

 private:
  [[nodiscard]] Panel<T> panel_at(std::int64_t index) const {
    return {problem_, batch_(index / schedule_.panels_across),
            index % schedule_.panels_across * kPanelWidth};
  }

  [[nodiscard]] std::int64_t start(std::int64_t row) const {
    return clamped(problem_.rows.rows[row], 0, problem_.rows.count);
  }

  /// Where a share begins. It is within the arrays, whatever the plan holds.
  [[nodiscard]] Boundary boundary(std::int64_t share) const {
    const Entries& rows = problem_.rows;
    const Boundary past_last{rows.row_count, start(rows.row_count), false};
    if (share == 0) return {0, start(0), false};
    if (share == schedule_.shares) return past_last;
    const std::int64_t item = share * schedule_.step;
    const Cut cut = problem_.cuts != nullptr
                        ? problem_.cuts[item / planned_step(rows.row_count, rows.count)]
                        : find_cut(rows.rows, rows.row_count, rows.count, item);
    if (!in_range(cut.row, rows.row_count)) return past_last;
    return boundary_at({cut.row, start(cut.row), start(cut.row + 1)}, item,
                       schedule_.row_parts > 0 ? schedule_.step : INT64_MAX);
  }

  void run_share(std::int64_t job) const {
    Panel<T> panel = panel_at(job / schedule_.shares);
    const Boundary from = boundary(job % schedule_.shares);
    const Boundary to = boundary(job % schedule_.shares + 1);
    if (to.entry < from.entry) return;
    const auto sum_part = [&](std::int64_t part, std::int64_t row, std::int64_t begin,
                              std::int64_t end) {
      part_rows_[part] = row;
      panel.sum_entries(row, begin, end, part_sums_[part]);
    };
    std::int64_t row = from.row;
    std::int64_t entry = from.entry;
    if (from.splits_row) {
      entry = std::min(start(++row), to.entry);
      sum_part(2 * job, from.row, from.entry, entry);
    }
    panel.write_rows(row, to.row, entry, to.entry);
    if (to.splits_row && to.row >= row) sum_part(2 * job + 1, to.row, start(to.row), to.entry);
  }

  void join_parts(std::int64_t index) const {
    Panel<T> panel = panel_at(index);
    const std::int64_t end = 2 * schedule_.shares * (index + 1);
    for (std::int64_t part = end - 2 * schedule_.shares; part < end;) {
      const std::int64_t row = part_rows_[part];
      Wide<T>* sums = part_sums_[part++];
      if (row == kNoRow) continue;
      for (; part < end && (part_rows_[part] == row || part_rows_[part] == kNoRow); ++part) {
        if (part_rows_[part] == kNoRow) continue;
        for (std::int64_t j = 0; j < panel.width(); ++j) sums[j] = sums[j] + part_sums_[part][j];
      }
      panel.write_sums(row, sums);
    }
  }

  const RowProduct& problem_;
  const Schedule& schedule_;
  Indexer<> batch_;
  Rows<Wide<T>> part_sums_;
  std::int64_t* part_rows_;
};

bool spreads(const RowProduct& problem) { return problem.width == 1 && problem.order.given(); }

/// A survey does not count the rows of a large matrix, but the plan's starts tell.
bool has_short_rows(const RowProduct& problem) {
  if (problem.longest_row <= kLongestSerialSum) return true;
  const Indices starts = problem.rows.rows;
  std::atomic<bool> found_long = false;
  for_each_part(problem.rows.row_count, 4 * kTaskSteps, [&](std::int64_t row, std::int64_t end) {
    if (found_long) return;
    visit_index(starts, [&]<class Index>(Tag<Index>) {
      const Index* start = starts.as<Index>();
      int long_rows = 0;
      for (std::int64_t i = row; i < end; ++i) {
        long_rows |= start[(i + 1) * starts.stride] - start[i * starts.stride] > kLongestSerialSum;
      }
      if (long_rows != 0) found_long = true;
    });
  });
  return !found_long;
}

ScatterProduct unplanned(const RowProduct& problem) {
  return {static_cast<const Factors&>(problem), problem.source, problem.transposed};
}

void run(const RowProduct& problem, const Schedule& schedule, Room& room) {
  visit_product(schedule.dtype, [&]<class T>(Tag<T>) { Jobs<T>(problem, schedule, room).run(); });
}

}  // namespace
}  // namespace warpfuse::cpu::sparse

namespace warpfuse::cpu {

template <>
void solve(const Context& context, const sparse::RowProduct& problem) {
  using namespace sparse;
  if (spreads(problem)) {
    return spread(context, unplanned(problem),
                  {has_short_rows(problem), problem.window.follows_diagonal});
  }
  const Schedule schedule(problem);
  Room room(context, schedule.bytes());
  if (schedule.packing.bytes() == 0 && !has_signs(problem.x)) return run(problem, schedule, room);
  RowProduct plain = problem;
  schedule.packing.apply(room.as<void>(), plain.x, {&plain.batch});
  shed_signs(plain.x, plain.values, plain.out);
  run(plain, schedule, room);
}

template <>
std::size_t scratch_needed(const sparse::RowProduct& problem) {
  using namespace sparse;
  if (problem.empty()) return 0;
  return spreads(problem) ? spread_scratch(unplanned(problem))
                          : Room::needed(Schedule(problem).bytes());
}

}  // namespace warpfuse::cpu
