// Softmax on the CPU. Rows that fit a tile are read once. Longer ones are read twice, and their
// exponentials taken twice, which needs no memory to hold them.
#include "core/dispatch.hpp"
#include "core/softmax_state.hpp"
#include "softmax/cpu/schedule.hpp"
#include "softmax/cpu/stage.hpp"
#include "softmax/problems.hpp"

namespace warpfuse::cpu {
namespace softmax {
namespace {

using softmax_family::Forward;

template <class Stored>
class ForwardWorker {
  using T = Computed<Stored>;

 public:
  using State = SoftmaxState<double>;

  ForwardWorker(const Forward& problem, const Tiling& tiling)
      : tiling_(tiling),
        scale_(problem.scale),
        in_empty_row_(problem.empty_rows == EmptyRows::uniform ? 1.0 / problem.axis.size : 0),
        out_(tiling, problem.out, Forward::kOut),
        x_(tiling, problem.x, Forward::kX),
        mask_(tiling, problem.mask, Forward::kMask),
        bias_(tiling, problem.biases[0], Forward::kBias),
        second_bias_(tiling, problem.biases[1], Forward::kSecondBias) {}

  void whole(const Group& group) {
    const Tile tile = tiling_.tile(group, 0);
    out_.write(tile, [&](const Lines& out) { kernels_.whole(read(tile), out); });
  }

  void survey(const Group& group, Range pieces, State* states) {
    RowStates<T> running = of_nothing(group);
    for (std::int64_t piece = pieces.begin; piece < pieces.end; ++piece) {
      kernels_.survey(read(tiling_.tile(group, piece)), running);
    }
    for (std::int64_t row = 0; row < group.rows; ++row) {
      states[row] = {running.peaks[row], running.sums[row]};
    }
  }

  void finish(const Group& group, Range pieces, const State* states) {
    RowStates<T> known = of_nothing(group);
    for (std::int64_t row = 0; row < group.rows; ++row) {
      known.peaks[row] = states[row].peak;
      known.sums[row] = states[row].sum;
    }
    for (std::int64_t piece = pieces.begin; piece < pieces.end; ++piece) {
      const Tile tile = tiling_.tile(group, piece);
      out_.write(tile, [&](const Lines& out) { kernels_.finish(read(tile), known, out); });
    }
  }

 private:
  static RowStates<T> of_nothing(const Group& group) {
    RowStates<T> states;
    const std::int64_t padded = round_up(group.rows, kLeastWidth);
    std::fill_n(states.peaks.begin(), padded, kMinusInfinity<T>);
    std::fill_n(states.sums.begin(), padded, 0);
    return states;
  }

  ForwardTile<T> read(const Tile& tile) {
    return {.extent = {tiling_, tile},
            .x = x_.read(tile),
            .mask = mask_.read_mask(tile),
            .biases = {bias_.read(tile), second_bias_.read(tile)},
            .scale = scale_,
            .in_empty_row = in_empty_row_};
  }

  const ForwardKernels<Stored>& kernels_ = std::get<ForwardKernels<Stored>>(forward_kernels());
  const Tiling& tiling_;
  T scale_;
  T in_empty_row_;
  Stage out_;
  Stage x_;
  Stage mask_;
  Stage bias_;
  Stage second_bias_;
};

/// Tiles that add the same part of the bias follow each other, so it stays in the L1 cache. That is
/// the order of the backward pass too, in which each thread then meets the rows that it wrote.
Loop sharing_bias_first(const Forward& problem) {
  // Memory is slow to read in shorter runs of elements.
  constexpr std::int64_t kLeastRun = 2048;
  const Loop& rows = problem.rows;
  if (runs_along_columns(problem.axis, rows[0], Forward::kFullSize) ||
      problem.axis.size * rows[0].size < kLeastRun) {
    return rows;
  }
  Loop ordered;
  for (const bool shared : {true, false}) {
    for (const Dim& dim : rows) {
      if ((dim.strides[Forward::kBias] == 0) == shared) ordered.push_back(dim);
    }
  }
  return ordered;
}

}  // namespace
}  // namespace softmax

template <>
void solve(const Context& context, const softmax_family::Forward& problem) {
  using namespace softmax;
  const Tiling tiling(problem.axis, sharing_bias_first(problem), Forward::kFullSize,
                      compute_dtype(problem.x.dtype));
  visit_float(problem.x.dtype, [&]<class Stored>(Tag<Stored>) {
    run_rows<ForwardWorker<Stored>>(context, problem, tiling);
  });
}

}  // namespace warpfuse::cpu
