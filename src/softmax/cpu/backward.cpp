// Softmax's gradient on the CPU.
//
// With a bias's gradient, a job owns one tile of it and visits the tiles that add to that one, so
// the sums stay in the cache. If that makes too few jobs, each takes a *share* of those tiles, and
// the shares are added up afterwards.
#include "core/dispatch.hpp"
#include "softmax/cpu/bias_sums.hpp"
#include "softmax/cpu/schedule.hpp"
#include "softmax/cpu/stage.hpp"
#include "softmax/partial_sums.hpp"
#include "softmax/problems.hpp"

namespace warpfuse::cpu {
namespace softmax {
namespace {

using softmax_family::Backward;
using softmax_family::PartialSums;

/// Σ y·grad over a part of a row.
struct Dot {
  double sum;

  [[nodiscard]] Dot merged(Dot other) const { return {sum + other.sum}; }
};

template <class Stored>
class BackwardWorker {
  using T = Computed<Stored>;

 public:
  using State = Dot;

  BackwardWorker(const Backward& problem, const Tiling& tiling)
      : tiling_(tiling),
        scale_(problem.scale),
        grad_x_(tiling, problem.grad_x, Backward::kGradX),
        grad_(tiling, problem.grad, Backward::kGrad),
        y_(tiling, problem.y, Backward::kY),
        mask_(tiling, problem.mask, Backward::kMask) {}

  void whole(const Group& group) { whole(tiling_.tile(group, 0), {}); }

  void whole(const Tile& tile, const Lines& bias_sums) {
    grad_x_.write(tile,
                  [&](const Lines& grad_x) { kernels_.whole(read(tile), grad_x, bias_sums); });
  }

  void survey(const Group& group, Range pieces, Dot* states) {
    std::fill_n(states, group.rows, Dot{0});
    for (std::int64_t piece = pieces.begin; piece < pieces.end; ++piece) {
      kernels_.survey(read(tiling_.tile(group, piece)), dots_);
      for (std::int64_t row = 0; row < group.rows; ++row) states[row].sum += dots_[row];
    }
  }

  void finish(const Group& group, Range pieces, const Dot* states) {
    for (std::int64_t piece = pieces.begin; piece < pieces.end; ++piece) {
      finish(group, tiling_.tile(group, piece), states, {});
    }
  }

  void finish(const Group& group, const Tile& tile, const Dot* states, const Lines& bias_sums) {
    std::fill_n(dots_.begin(), kLeastWidth, 0);
    for (std::int64_t row = 0; row < group.rows; ++row) dots_[row] = states[row].sum;
    grad_x_.write(
        tile, [&](const Lines& grad_x) { kernels_.finish(read(tile), dots_, grad_x, bias_sums); });
  }

 private:
  BackwardTile<T> read(const Tile& tile) {
    return {{tiling_, tile}, grad_.read(tile), y_.read(tile), mask_.read_mask(tile), scale_};
  }

  const BackwardKernels<Stored>& kernels_ = std::get<BackwardKernels<Stored>>(backward_kernels());
  const Tiling& tiling_;
  T scale_;
  PerRow<T> dots_;
  Stage grad_x_;
  Stage grad_;
  Stage y_;
  Stage mask_;
};

/// Its groups count through the kept dimensions first, and then the summed ones.
Tiling tiling_of(const Backward& problem) {
  Loop rows = problem.kept;
  for (const Dim& dim : problem.summed) {
    if (dim.size > 1) rows.push_back(dim);
  }
  return {problem.axis, rows, Backward::kFullSize, compute_dtype(problem.y.dtype)};
}

/// How the groups of a tiling add to a bias's gradient.
struct Sharing {
  Sharing(const Backward& problem, const Tiling& tiling) {
    // With this many jobs, cutting finer gains less in balance than it costs.
    constexpr std::int64_t kEnoughJobs = 64;
    // This also keeps the shares' scratch within a sixteenth of the input.
    constexpr std::int64_t kLeastStepsInShare = 16;
    const Loop& loop = tiling.group_loop();
    targets = iteration_count({loop.begin(), loop.begin() + problem.kept.size()});
    steps = tiling.groups() / targets;
    shares = std::clamp<std::int64_t>(steps / kLeastStepsInShare, 1,
                                      ceil_div(kEnoughJobs, targets * tiling.pieces()));
  }

  [[nodiscard]] Range steps_of(std::int64_t share) const {
    return {share * steps / shares, (share + 1) * steps / shares};
  }

  std::int64_t targets;  ///< groups of the gradient's rows
  std::int64_t steps;    ///< groups that add to each of those
  std::int64_t shares;
};

/// Each share's gradient lies `share_stride` elements after the one before.
template <class Stored>
void run_shares(const Context& context, const Backward& problem, const Tiling& tiling,
                const Sharing& sharing, std::int64_t share_stride) {
  using Worker = BackwardWorker<Stored>;
  const Survey<Worker> survey(context, problem, tiling);
  const std::int64_t tiles = sharing.targets * tiling.pieces();
  const std::int64_t elements_in_job =
      tiling.group_elements() / tiling.pieces() * (sharing.steps / sharing.shares);

  const auto run_job = [&](Worker& worker, std::int64_t job) {
    const std::int64_t share = job / tiles;
    const std::int64_t target = job % tiles / tiling.pieces();
    const std::int64_t piece = job % tiling.pieces();
    const auto group_at = [&](std::int64_t step) {
      return tiling.group(step * sharing.targets + target);
    };
    BiasSums<Stored> sums(tiling, tiling.tile(group_at(0), piece));
    const Range steps = sharing.steps_of(share);
    Group group = group_at(steps.begin);
    for (std::int64_t step = steps.begin; step < steps.end; ++step) {
      Tile tile = tiling.tile(group, piece);
      const bool last = step + 1 == steps.end;
      const Group next = last ? group : group_at(step + 1);
      if (!last) tile.ahead = advanced(next.start, group.start, -1);
      if (tiling.pieces() == 1) {
        worker.whole(tile, sums.next());
      } else {
        worker.finish(group, tile, survey.of(group), sums.next());
      }
      group = next;
    }
    sums.write(problem.grad_bias.advanced(share * share_stride),
               /*add_rows=*/tiling.grouped_dim() >= problem.kept.size());
  };
  for_each_job<Worker>(problem, tiling, tiles * sharing.shares, elements_in_job, run_job);
}

template <class Stored>
void run_with_bias(const Context& context, const Backward& problem, const Tiling& tiling) {
  const Sharing sharing(problem, tiling);
  if (sharing.shares == 1) return run_shares<Stored>(context, problem, tiling, sharing, 0);

  // The same problem, with the gradient's place taken by dense parts.
  Backward in_parts = problem;
  in_parts.axis.strides[Backward::kGradBias] = 1;
  assign_dense_strides(in_parts.kept, Backward::kGradBias, problem.axis.size);
  const std::int64_t part_size = problem.axis.size * iteration_count(problem.kept);
  const Scratch parts(context, sharing.shares * part_size * sizeof(Computed<Stored>));
  in_parts.grad_bias = {parts.as(), kDTypeOf<Computed<Stored>>};
  run_shares<Stored>(context, in_parts, tiling_of(in_parts), sharing, part_size);

  Loop elements{problem.axis};
  for (const Dim& dim : problem.kept) elements.push_back(dim);
  for (Dim& dim : elements) dim.strides = {dim.strides[Backward::kGradBias]};
  assign_dense_strides(elements, PartialSums::kPart);
  softmax_family::add_up(context, {.total = problem.grad_bias,
                                   .part = in_parts.grad_bias,
                                   .loop = elements,
                                   .count = sharing.shares,
                                   .stride = part_size});
}

}  // namespace
}  // namespace softmax

template <>
void solve(const Context& context, const softmax_family::Backward& problem) {
  using namespace softmax;
  const Tiling tiling = tiling_of(problem);
  visit_float(problem.y.dtype, [&]<class Stored>(Tag<Stored>) {
    if (problem.grad_bias.data != nullptr) return run_with_bias<Stored>(context, problem, tiling);
    run_rows<BackwardWorker<Stored>>(context, problem, tiling);
  });
}

}  // namespace warpfuse::cpu
