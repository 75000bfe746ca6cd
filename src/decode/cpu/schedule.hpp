// Cuts a problem into jobs by its shapes, strides and lengths, and never by the thread count.
//
// A *bundle* is the queries of one row that go through the cache together. A *job* takes a bundle
// through one *part* of the row's keys. Laid end to end by their cost, the jobs are cut into equal
// *tasks*, so ragged rows balance.
#pragma once

#include <cstdint>

#include "decode/cpu/kernels.hpp"
#include "decode/keys.hpp"

namespace warpfuse::cpu::attention {

inline constexpr int kBundleQueries = kQueriesPerPartial;

/// The same queries of each of some neighbouring KV heads.
struct Bundle {
  int row;
  Span span;
  int first_kv_head;
  int kv_heads;
  int first_query;
  int queries;
};

struct Job {
  Bundle bundle;
  int begin;  ///< slots
  int end;
  int parts;    ///< of the bundle
  int partial;  ///< where the result goes if there are several; a bundle's lie in order
};

class Schedule {
 public:
  explicit Schedule(const Attention& problem);

  [[nodiscard]] std::int64_t tasks() const { return ceil_div(cost_, task_cost_); }
  [[nodiscard]] int partials() const { return partials_; }
  [[nodiscard]] int most_queries() const { return kv_heads_ * queries_; }

  /// Finds the jobs of tasks that come in rising order. It walks the rows, and so needs no table.
  class Cursor;

 private:
  struct Row {
    Span span;
    int keys;
    int parts;
    int part_keys;
    std::int64_t job_cost;
    std::int64_t jobs;

    [[nodiscard]] int partials() const { return parts > 1 ? static_cast<int>(jobs) : 0; }
  };

  [[nodiscard]] Row row(int index) const;

  const Attention& problem_;
  int queries_;   ///< of one KV head in a full bundle
  int kv_heads_;  ///< in a full bundle
  int query_blocks_;
  int bundles_;  ///< in a row
  std::int64_t longest_part_ = 1 << kMaxCountLog2;
  std::int64_t cost_ = 0;
  std::int64_t task_cost_;
  int partials_ = 0;
};

class Schedule::Cursor {
 public:
  explicit Cursor(const Schedule& schedule) : schedule_(schedule), row_(schedule.row(0)) {}

  template <class F>
  void for_each_job(std::int64_t task, const F& f) {
    const std::int64_t end = std::min((task + 1) * schedule_.task_cost_, schedule_.cost_);
    for (std::int64_t cost = task * schedule_.task_cost_; cost < end; cost = row_end()) {
      while (row_end() <= cost) next_row();
      const std::int64_t last = std::min(ceil_div(end - row_start_, row_.job_cost), row_.jobs);
      for (auto i = ceil_div(cost - row_start_, row_.job_cost); i < last; ++i) f(job(i));
    }
  }

 private:
  [[nodiscard]] std::int64_t row_end() const { return row_start_ + row_.jobs * row_.job_cost; }
  void next_row();
  [[nodiscard]] Job job(std::int64_t index) const;

  const Schedule& schedule_;
  Row row_;
  int row_index_ = 0;
  std::int64_t row_start_ = 0;
  int first_partial_ = 0;
};

}  // namespace warpfuse::cpu::attention
