// Shares a problem's tiles among threads, forwards and backwards alike.
//
// A Worker, built from the problem and its tiling, holds one task's buffers. It has:
//
//   State                         what is known of a part of a row; `a.merged(b)` joins two parts
//   whole(group)                  does rows that are one piece
//   survey(group, range, states)  finds each row's state over a range of pieces
//   finish(group, range, states)  writes those pieces, given the whole rows' states
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/scratch.hpp"
#include "cpu/parallel.hpp"
#include "softmax/cpu/kernels.hpp"
#include "softmax/cpu/tiling.hpp"
#include "warpfuse/runtime.hpp"

namespace warpfuse::cpu::softmax {

/// Calls `body(worker, job)` for each of `jobs`, of which small ones share a task.
template <class Worker, class Problem, class Body>
void for_each_job(const Problem& problem, const Tiling& tiling, std::int64_t jobs,
                  std::int64_t elements_in_job, const Body& body) {
  const std::int64_t jobs_in_task = ceil_div(kTaskBytes / sizeof(float), elements_in_job);
  parallel_ranges(jobs, jobs_in_task, [&](std::int64_t begin, std::int64_t end) {
    Worker worker(problem, tiling);
    for (std::int64_t job = begin; job < end; ++job) body(worker, job);
  });
}

/// Calls `body(worker, group, span)` for all of them. Groups vary fastest: they may share cache
/// lines.
template <class Worker, class Problem, class Body>
void for_each_span(const Problem& problem, const Tiling& tiling, const Body& body) {
  for_each_job<Worker>(problem, tiling, tiling.groups() * tiling.spans(),
                       tiling.group_elements() / tiling.spans(),
                       [&](Worker& worker, std::int64_t job) {
                         body(worker, tiling.group(job % tiling.groups()), job / tiling.groups());
                       });
}

/// Pairwise, into the first span's states. Each span's lie `pitch` after the one before.
/// Inlined copies could fuse their multiplications differently, and so differ in their bits.
template <class State>
[[gnu::noinline]] void merge_spans(State* states, std::int64_t pitch, std::int64_t spans,
                                   std::int64_t rows) {
  for (std::int64_t gap = 1; gap < spans; gap *= 2) {
    for (std::int64_t span = 0; span + gap < spans; span += 2 * gap) {
      State* earlier = states + span * pitch;
      for (std::int64_t row = 0; row < rows; ++row) {
        earlier[row] = earlier[row].merged(earlier[gap * pitch + row]);
      }
    }
  }
}

/// The states of all the rows, found by a pass of its own. Rows of one piece need none.
template <class Worker>
class Survey {
  using State = typename Worker::State;

 public:
  template <class Problem>
  Survey(const Context& context, const Problem& problem, const Tiling& tiling)
      : scratch_(context,
                 tiling.pieces() == 1 ? 0 : tiling.rows() * tiling.spans() * sizeof(State)) {
    if (tiling.pieces() == 1) return;
    const auto of_span = [&](const Group& group, std::int64_t span) {
      return scratch_.as<State>() + span * tiling.rows() + group.first_row;
    };
    for_each_span<Worker>(problem, tiling,
                          [&](Worker& worker, const Group& group, std::int64_t span) {
                            worker.survey(group, tiling.span(span), of_span(group, span));
                          });
    const std::int64_t spans = tiling.spans();
    for_each_job<Worker>(problem, tiling, tiling.groups(),
                         tiling.rows() / tiling.groups() * spans * kElementsInAMerge,
                         [&](Worker& /*worker*/, std::int64_t index) {
                           const Group group = tiling.group(index);
                           merge_spans(of_span(group, 0), tiling.rows(), spans, group.rows);
                         });
  }

  [[nodiscard]] const State* of(const Group& group) const {
    return scratch_.as<State>() + group.first_row;
  }

 private:
  /// Merging two states takes about as long as this many elements.
  static constexpr std::int64_t kElementsInAMerge = 64;

  Scratch scratch_;
};

/// The most states, over a group's rows and spans, that a task keeps for itself.
inline constexpr std::int64_t kMostStatesInTask = 4 * kMaxGroupRows;

/// Both passes over long rows in one task, so that the second finds them in the cache.
template <class Worker>
void survey_and_finish(Worker& worker, const Tiling& tiling, const Group& group) {
  std::array<typename Worker::State, kMostStatesInTask> states;
  for (std::int64_t span = 0; span < tiling.spans(); ++span) {
    worker.survey(group, tiling.span(span), &states[span * group.rows]);
  }
  merge_spans(states.data(), group.rows, tiling.spans(), group.rows);
  worker.finish(group, {0, tiling.pieces()}, states.data());
}

/// Whether whole groups keep the threads evenly busy. This may depend on their number, since the
/// pieces, and the order in which they merge, are the same either way.
inline bool groups_make_tasks(const Tiling& tiling) {
  constexpr std::int64_t kGroupsToEvenOut = 8;
  if (tiling.spans() == 1) return true;
  if (tiling.spans() * tiling.group_rows() > kMostStatesInTask) return false;
  const int threads = get_num_threads();
  return tiling.groups() % threads == 0 || tiling.groups() >= kGroupsToEvenOut * threads;
}

template <class Worker, class Problem>
void run_rows(const Context& context, const Problem& problem, const Tiling& tiling) {
  if (groups_make_tasks(tiling)) {
    const auto run_group = [&](Worker& worker, std::int64_t index) {
      if (tiling.pieces() == 1) return worker.whole(tiling.group(index));
      survey_and_finish(worker, tiling, tiling.group(index));
    };
    return for_each_job<Worker>(problem, tiling, tiling.groups(), tiling.group_elements(),
                                run_group);
  }
  const Survey<Worker> survey(context, problem, tiling);
  for_each_span<Worker>(problem, tiling,
                        [&](Worker& worker, const Group& group, std::int64_t span) {
                          worker.finish(group, tiling.span(span), survey.of(group));
                        });
}

}  // namespace warpfuse::cpu::softmax
