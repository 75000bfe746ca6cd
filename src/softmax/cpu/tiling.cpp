#include "softmax/cpu/tiling.hpp"

#include <algorithm>
#include <tuple>

#include "softmax/problems.hpp"

namespace warpfuse::cpu::softmax {
namespace {

/// Where there is a choice, a tile fills this share of its room, so that it stays in the L1 cache
/// along with its operands.
constexpr std::int64_t kShareOfRoom = 4;
/// A smaller tile costs more to start than to do.
constexpr std::int64_t kLeastTile = 256;
/// Rows up to this length get no scratch, so they must come in one piece.
constexpr std::int64_t kLongestUncut = 256;
static_assert(softmax_family::row_pieces_limit(kLongestUncut + 1, kLongestUncut + 1) > 64);
static_assert(kLongestUncut * kLeastWidth * sizeof(double) <= kTileBytes);
/// Lines across long rows cover several cache lines each.
constexpr std::int64_t kLinesInPieceAcross = 64;

/// Of the dimensions with at least `least` rows, the one whose rows lie closest; else the longest.
int closest_dim(const Loop& rows, std::int64_t least, int full_size) {
  const auto rank = [&](const Dim& dim) {
    return std::tuple(-std::min(dim.size, least), step_length(dim, full_size));
  };
  const auto better = [&](const Dim& a, const Dim& b) { return rank(a) < rank(b); };
  return static_cast<int>(std::min_element(rows.begin(), rows.end(), better) - rows.begin());
}

}  // namespace

Tiling::Tiling(const Dim& axis, const Loop& rows, int full_size, DType compute)
    : axis_(axis), group_loop_(rows) {
  choose_direction(rows, full_size);
  choose_sizes(kTileBytes / itemsize(compute));
  groups_in_run_ = ceil_div(run_.size, group_rows_);
  group_loop_[grouped_dim_] = {groups_in_run_, advanced({}, run_.strides, group_rows_)};
  groups_inside_run_ = iteration_count({rows.begin(), rows.begin() + grouped_dim_});
  groups_ = iteration_count(group_loop_);
  group_starts_ = Indexer<>(group_loop_);
}

void Tiling::choose_direction(const Loop& rows, int full_size) {
  grouped_dim_ = closest_dim(rows, kLeastWidth, full_size);
  const Dim& wide = rows[grouped_dim_];
  across_ = axis_.size < kLeastWidth ||
            (wide.size >= kLeastWidth && softmax_family::along_columns(axis_, wide, full_size));
  if (!across_) {
    const std::int64_t least = std::max<std::int64_t>(ceil_div(kLeastTile, axis_.size), 2);
    grouped_dim_ = closest_dim(rows, least, full_size);
  }
  run_ = rows[grouped_dim_];
}

void Tiling::choose_sizes(std::int64_t capacity) {
  const std::int64_t preferred = capacity / kShareOfRoom;
  const std::int64_t most_rows = std::min(run_.size, kMaxGroupRows);
  piece_length_ = axis_.size;
  if (!across_ && axis_.size <= capacity) {
    group_rows_ = std::clamp<std::int64_t>(preferred / axis_.size, 1, most_rows);
  } else if (!across_) {
    piece_length_ = preferred;
    pieces_ = axis_.size / piece_length_;  // the last takes the rest, which may be under a vector
    span_pieces_ = 8;
  } else {
    const std::int64_t lines = axis_.size <= kLongestUncut ? axis_.size : kLinesInPieceAcross;
    group_rows_ = std::min(capacity / lines / kLeastWidth * kLeastWidth, most_rows);
    piece_length_ = capacity / round_up(group_rows_, kLeastWidth);
    pieces_ = ceil_div(axis_.size, piece_length_);
    span_pieces_ = 16;
  }
}

Group Tiling::group(std::int64_t index) const {
  const std::int64_t outer = index / groups_inside_run_;
  const std::int64_t run = outer / groups_in_run_ * groups_inside_run_ + index % groups_inside_run_;
  const std::int64_t row = outer % groups_in_run_ * group_rows_;
  return {group_starts_(index), std::min(group_rows_, run_.size - row), run * run_.size + row};
}

Tile Tiling::tile(const Group& group, std::int64_t piece) const {
  const std::int64_t first = piece * piece_length_;
  const std::int64_t length = piece + 1 == pieces_ ? axis_.size - first : piece_length_;
  return {advanced(group.start, axis_.strides, first), across_ ? length : group.rows,
          across_ ? group.rows : length,
          pieces_ == 1 ? group_loop_[0].strides : advanced({}, axis_.strides, length)};
}

Range Tiling::span(std::int64_t index) const {
  return {index * span_pieces_, std::min((index + 1) * span_pieces_, pieces_)};
}

}  // namespace warpfuse::cpu::softmax
