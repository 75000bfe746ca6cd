// How a problem is cut up, by its shape alone.
//
// Neighbouring rows form a *group*, and the axis is cut into *pieces*: one, if the rows are short
// enough. A *tile* is one piece of one group. Kernels see it as *lines* that vectors run along. A
// line is a row, unless the tiling is *across*: then it holds one element of each row, so that
// every lane has a row of its own.
#pragma once

#include <cstdint>

#include "core/indexer.hpp"
#include "core/loop.hpp"

namespace warpfuse::cpu::softmax {

/// The most that a tile holds, in the type that kernels compute in and with its lines padded.
inline constexpr std::int64_t kTileBytes = 32 << 10;
inline constexpr std::int64_t kMaxGroupRows = 256;
/// Kernels take no shorter line, so it is at least one vector on every target.
inline constexpr std::int64_t kLeastWidth = 16;

struct Group {
  Offsets start;
  std::int64_t rows;
  std::int64_t first_row;  ///< in a numbering of all the problem's rows
  Offsets ahead;           ///< from here to the next group
};

struct Tile {
  Offsets start;
  std::int64_t lines;
  std::int64_t width;
  Offsets ahead;  ///< from here to the tile that will probably come next
};

struct Range {
  std::int64_t begin;
  std::int64_t end;
};

class Tiling {
 public:
  /// The first `full_size` operands are never broadcast, and so decide the direction.
  Tiling(const Dim& axis, const Loop& rows, int full_size, DType compute);

  [[nodiscard]] bool across() const { return across_; }
  [[nodiscard]] const Offsets& line_strides() const { return (across_ ? axis_ : run_).strides; }
  [[nodiscard]] const Offsets& lane_strides() const { return (across_ ? run_ : axis_).strides; }

  /// The dimension of `rows` that a group's rows lie along.
  [[nodiscard]] int grouped_dim() const { return grouped_dim_; }
  /// `rows`, with that dimension counting groups.
  [[nodiscard]] const Loop& group_loop() const { return group_loop_; }
  [[nodiscard]] std::int64_t groups() const { return groups_; }
  [[nodiscard]] std::int64_t rows() const { return groups_ / groups_in_run_ * run_.size; }
  [[nodiscard]] std::int64_t group_rows() const { return group_rows_; }
  [[nodiscard]] std::int64_t group_elements() const { return group_rows_ * axis_.size; }
  [[nodiscard]] Group group(std::int64_t index) const;

  [[nodiscard]] std::int64_t pieces() const { return pieces_; }
  [[nodiscard]] Tile tile(const Group& group, std::int64_t piece) const;

  /// A *span* is as many pieces of a long row as make a task.
  [[nodiscard]] std::int64_t spans() const { return ceil_div(pieces_, span_pieces_); }
  [[nodiscard]] Range span(std::int64_t index) const;

 private:
  void choose_direction(const Loop& rows, int full_size);
  void choose_sizes_along(std::int64_t capacity);
  void choose_sizes_across(std::int64_t capacity);

  Dim axis_;
  Dim run_{};  // the grouped dimension
  bool across_ = false;
  int grouped_dim_ = 0;
  std::int64_t group_rows_ = 1;
  std::int64_t piece_length_ = 0;
  std::int64_t pieces_ = 1;
  std::int64_t span_pieces_ = 1;
  std::int64_t groups_in_run_ = 1;
  std::int64_t groups_inside_run_ = 1;  // the positions of the dimensions inside the grouped one
  std::int64_t groups_ = 1;
  Loop group_loop_;
  Indexer<> group_starts_{Loop{}};
};

}  // namespace warpfuse::cpu::softmax
