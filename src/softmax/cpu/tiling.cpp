#include "softmax/cpu/tiling.hpp"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <tuple>

#include "softmax/problems.hpp"

namespace warpfuse::cpu::softmax {
namespace {

constexpr int kResultSlot = softmax_family::Forward::kOut;
static_assert(kResultSlot == softmax_family::Backward::kGradX);

/// Where there is a choice, a tile fills this share of its room, so that it stays in the L1 cache
/// along with its operands.
constexpr std::int64_t kShareOfRoom = 4;
/// A smaller tile costs more to start than to do.
constexpr std::int64_t kLeastTile = 256;
/// Rows up to this length get no scratch, so they must come in one piece.
constexpr std::int64_t kLongestUncut = 256;
static_assert(softmax_family::row_pieces_limit(kLongestUncut + 1, kLongestUncut + 1) > 64);
static_assert(kLongestUncut * kLeastWidth * sizeof(double) <= kTileBytes);
/// Rows that share cache lines are taken together, this many at a time.
constexpr std::int64_t kInterleavedRows = 32;
/// Lines across long rows cover several cache lines each.
constexpr std::int64_t kLinesInPieceAcross = 32;

/// Orders dimensions by the cost of running vectors along them. Strides past a cache line are all
/// equally bad, and inputs count double because long rows are read twice.
std::tuple<std::int64_t, std::int64_t> vector_cost(const Dim& dim, int full_size) {
  std::int64_t cost = 0;
  for (int slot = 0; slot < full_size; ++slot) {
    const std::int64_t step = std::clamp<std::int64_t>(std::abs(dim.strides[slot]), 1, kLeastWidth);
    cost += slot == kResultSlot ? step : 2 * step;
  }
  return {cost, step_length(dim, full_size)};
}

/// Of the dimensions with at least `least` rows, the one whose rows lie closest; else the longest.
int closest_dim(const Loop& rows, std::int64_t least, int full_size) {
  const auto rank = [&](const Dim& dim) {
    return std::tuple(-std::min(dim.size, least), vector_cost(dim, full_size));
  };
  const auto better = [&](const Dim& a, const Dim& b) { return rank(a) < rank(b); };
  return static_cast<int>(std::min_element(rows.begin(), rows.end(), better) - rows.begin());
}

/// A dimension whose rows, in some full-size operand, lie closer than a row's own elements.
std::optional<int> interleaved_dim(const Dim& axis, const Loop& rows, int full_size) {
  std::optional<int> found;
  for (int slot = 0; slot < full_size && !found; ++slot) {
    std::int64_t closest = std::abs(axis.strides[slot]);
    for (int dim = 0; dim < rows.size(); ++dim) {
      const std::int64_t step = std::abs(rows[dim].strides[slot]);
      if (step == 0 || step >= closest) continue;
      closest = step;
      found = dim;
    }
  }
  return found;
}

}  // namespace

Tiling::Tiling(const Dim& axis, const Loop& rows, int full_size, DType compute)
    : axis_(axis), group_loop_(rows) {
  choose_direction(rows, full_size);
  const std::int64_t capacity = kTileBytes / itemsize(compute);
  if (across_) {
    choose_sizes_across(capacity);
  } else {
    choose_sizes_along(capacity);
  }
  groups_in_run_ = ceil_div(run_.size, group_rows_);
  group_loop_[grouped_dim_] = {groups_in_run_, advanced({}, run_.strides, group_rows_)};
  groups_inside_run_ = iteration_count({rows.begin(), rows.begin() + grouped_dim_});
  groups_ = iteration_count(group_loop_);
  group_starts_ = Indexer<>(group_loop_);
}

void Tiling::choose_direction(const Loop& rows, int full_size) {
  grouped_dim_ = closest_dim(rows, kLeastWidth, full_size);
  const Dim& wide = rows[grouped_dim_];
  across_ =
      axis_.size < kLeastWidth ||
      (wide.size >= kLeastWidth && vector_cost(wide, full_size) < vector_cost(axis_, full_size));
  if (!across_) {
    const std::optional<int> interleaved = interleaved_dim(axis_, rows, full_size);
    const std::int64_t least = std::max<std::int64_t>(ceil_div(kLeastTile, axis_.size), 2);
    grouped_dim_ = interleaved.value_or(closest_dim(rows, least, full_size));
    if (interleaved) group_rows_ = std::min(rows[grouped_dim_].size, kInterleavedRows);
  }
  run_ = rows[grouped_dim_];
}

void Tiling::choose_sizes_along(std::int64_t capacity) {
  const std::int64_t preferred = capacity / kShareOfRoom;
  const std::int64_t longest = capacity / group_rows_ / kLeastWidth * kLeastWidth;
  if (axis_.size <= std::max(longest, kLongestUncut)) {
    const std::int64_t most_rows =
        std::min({run_.size, kMaxGroupRows, capacity / round_up(axis_.size, kLeastWidth)});
    // Groups of about one size, since a thread may get all the last ones.
    const std::int64_t groups =
        ceil_div(run_.size, std::max<std::int64_t>(preferred / axis_.size, 1));
    group_rows_ = std::min(std::max(ceil_div(run_.size, groups), group_rows_), most_rows);
    piece_length_ = axis_.size;
    return;
  }
  // The last piece takes on a rest that is shorter than a vector.
  piece_length_ = std::min(preferred, longest - kLeastWidth);
  pieces_ = ceil_div(axis_.size - (kLeastWidth - 1), piece_length_);
  span_pieces_ = 8;
}

void Tiling::choose_sizes_across(std::int64_t capacity) {
  const std::int64_t lines = axis_.size <= kLongestUncut ? axis_.size : kLinesInPieceAcross;
  group_rows_ = std::min({capacity / lines / kLeastWidth * kLeastWidth, run_.size, kMaxGroupRows});
  piece_length_ = capacity / round_up(group_rows_, kLeastWidth);
  pieces_ = ceil_div(axis_.size, piece_length_);
  span_pieces_ = 32;
}

Group Tiling::group(std::int64_t index) const {
  const std::int64_t outer = index / groups_inside_run_;
  const std::int64_t run = outer / groups_in_run_ * groups_inside_run_ + index % groups_inside_run_;
  const std::int64_t row = outer % groups_in_run_ * group_rows_;
  const Offsets start = group_starts_(index);
  const bool wraps = (index + 1) % group_loop_[0].size == 0;
  return {start, std::min(group_rows_, run_.size - row), run * run_.size + row,
          wraps ? advanced(group_starts_(index + 1), start, -1) : group_loop_[0].strides};
}

Tile Tiling::tile(const Group& group, std::int64_t piece) const {
  const std::int64_t first = piece * piece_length_;
  const std::int64_t length = piece + 1 == pieces_ ? axis_.size - first : piece_length_;
  return {advanced(group.start, axis_.strides, first), across_ ? length : group.rows,
          across_ ? group.rows : length,
          pieces_ == 1 ? group.ahead : advanced({}, axis_.strides, length)};
}

Range Tiling::span(std::int64_t index) const {
  return {index * span_pieces_, std::min((index + 1) * span_pieces_, pieces_)};
}

}  // namespace warpfuse::cpu::softmax
