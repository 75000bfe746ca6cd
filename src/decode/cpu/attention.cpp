// Decode attention on the CPU: append, sweep each job's keys, and merge the rows that were split.
#include <algorithm>
#include <optional>

#include "core/dispatch.hpp"
#include "core/scratch.hpp"
#include "cpu/parallel.hpp"
#include "decode/cpu/new_tokens.hpp"
#include "decode/cpu/reals.hpp"
#include "decode/cpu/sweep.hpp"

namespace warpfuse::cpu {
namespace attention {
namespace {

/// The results of the jobs that share their bundle with others.
class Partials {
 public:
  Partials(const Context& context, const Schedule& schedule, int dim)
      : queries_(schedule.most_queries()),
        dim_(dim),
        count_(std::int64_t{schedule.partials()} * queries_),
        scratch_(context, count_ * (dim * sizeof(float) + sizeof(State))) {}

  [[nodiscard]] Partial at(int partial, int query) const {
    const std::int64_t index = std::int64_t{partial} * queries_ + query;
    auto* sums = scratch_.as<float>();
    return {reinterpret_cast<State*>(sums + count_ * dim_) + index, sums + index * dim_};
  }

 private:
  int queries_;
  int dim_;
  std::int64_t count_;
  Scratch scratch_;
};

/// Normalises `whole` in place, and writes it.
void finish(const Attention& problem, const Bundle& bundle, int query, const Partial& whole) {
  const Token token = token_of(problem.sizes, bundle, query);
  const Results& results = problem.results;
  const int dim = problem.sizes.dim;
  const auto [normaliser, lse] = normalisation(problem.scoring, token.head, *whole.state);
  if (results.lse.given()) write_lse(results, token.row, token.token, token.head, lse);
  const float unit = kernels_for(problem.v_cache.values.dtype).unit;
  const float factor =
      normaliser * scale_of(problem.v_cache, token.head / problem.sizes.group()) * unit;
  for (int i = 0; i < dim; ++i) whole.sums[i] *= factor;

  const Array<4>& out = results.out;
  const std::int64_t offset = out.offset(token.row, token.token, token.head);
  if (!results.shift.given() && out.dtype != DType::i8) {
    return write_reals(whole.sums, dim, out, offset);
  }
  for (int i = 0; i < dim; ++i) {
    write_out(problem, offset + i * out.strides[3], token.head, i, bundle.span.skipped,
              whole.sums[i]);
  }
}

class Worker {
 public:
  Worker(const Attention& problem, const Schedule& schedule, const Partials& partials)
      : problem_(problem), partials_(partials), cursor_(schedule), sweep_(problem) {}

  /// It stays a job behind, even from task to task, so that each job can prefetch for the next.
  void operator()(std::int64_t task) {
    cursor_.for_each_job(task, [&](const Job& job) {
      if (waiting_) run(*waiting_, &job);
      waiting_ = job;
    });
  }

  void run_last() {
    if (waiting_) run(*waiting_, nullptr);
  }

 private:
  void run(const Job& job, const Job* following) {
    sweep_.run(job, following);
    for (int q = 0; q < job.bundle.kv_heads * job.bundle.queries; ++q) {
      const Partial result = sweep_.result(q);
      if (job.parts == 1) {
        finish(problem_, job.bundle, q, result);
      } else {
        const Partial kept = partials_.at(job.partial, q);
        *kept.state = *result.state;
        std::copy_n(result.sums, problem_.sizes.dim, kept.sums);
      }
    }
  }

  const Attention& problem_;
  const Partials& partials_;
  Schedule::Cursor cursor_;
  Sweep sweep_;
  std::optional<Job> waiting_;
};

/// Merges the parts of each bundle that starts in a task, in order.
class Merger {
 public:
  Merger(const Attention& problem, const Schedule& schedule, const Partials& partials)
      : problem_(problem), partials_(partials), cursor_(schedule) {}

  void operator()(std::int64_t task) {
    cursor_.for_each_job(task, [this](const Job& job) {
      if (job.parts == 1 || job.begin != job.bundle.span.first) return;
      for (int q = 0; q < job.bundle.kv_heads * job.bundle.queries; ++q) {
        const Partial whole = partials_.at(job.partial, q);
        for (int part = 1; part < job.parts; ++part) {
          whole.absorb(partials_.at(job.partial + part, q), problem_.sizes.dim);
        }
        finish(problem_, job.bundle, q, whole);
      }
    });
  }

 private:
  const Attention& problem_;
  const Partials& partials_;
  Schedule::Cursor cursor_;
};

}  // namespace
}  // namespace attention

template <>
void solve(const Context& context, const decode::Attention& problem) {
  using namespace attention;
  const Schedule schedule(problem);
  const Partials partials(context, schedule, problem.sizes.dim);
  if (problem.appends()) append(problem);
  parallel_workers<Worker>(schedule.tasks(), problem, schedule, partials);
  if (schedule.partials() == 0) return;
  parallel_workers<Merger>(schedule.tasks(), problem, schedule, partials);
}

}  // namespace warpfuse::cpu
