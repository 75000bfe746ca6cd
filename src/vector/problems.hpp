// The work that the Vector operators hand to a back end: checked, broadcast and folded.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/loop.hpp"
#include "core/operand.hpp"
#include "core/raw_element.hpp"
#include "warpfuse/arguments.hpp"

namespace warpfuse::vector {

/// Each position of `kept` is a row, whose elements lie along `reduced`.
struct Reduction {
  enum class Kind : std::uint8_t { sum, dot, weighted_dot, smallest, largest, largest_magnitude };
  /// In `reduced`, kIndex strides count the index that a peak reports.
  enum Slot : std::uint8_t { kX, kY, kW, kValue, kIndex };
  static constexpr int kInputs = 3;

  Kind kind;
  DType compute;
  Operand x;
  Operand y{};
  Operand w{};
  Operand value;
  Operand index{};  ///< no data if the index is not wanted
  Loop kept{};
  Loop reduced{};

  [[nodiscard]] bool empty() const { return iteration_count(kept) == 0; }
  [[nodiscard]] bool sums() const { return kind <= Kind::weighted_dot; }

  [[nodiscard]] bool along_columns() const {
    return runs_along_columns(reduced[0], kept[0], kInputs);
  }

  void fold() {
    kept = folded_in_memory_order(kept, kInputs);
    reduced = folded_in_memory_order(reduced, kInputs);
  }
};

/// The most scratch that a back end may spend on the partial results of a reduction.
constexpr std::int64_t reduction_scratch_limit(std::int64_t elements) {
  return std::min<std::int64_t>(elements / 128 * 16, 256 << 10);
}

/// Each position of `rows` starts a running sum along `axis`. `out` may be `x`.
struct Scan {
  enum Slot : std::uint8_t { kX, kOut };
  static constexpr int kOperands = 2;

  DType compute;
  Operand x;
  Operand out;
  Loop rows;
  Dim axis;

  [[nodiscard]] bool empty() const { return axis.size == 0 || iteration_count(rows) == 0; }

  [[nodiscard]] bool along_columns() const { return runs_along_columns(axis, rows[0], kOperands); }
};

/// The most scratch that a back end may spend on a scan.
constexpr std::int64_t scan_scratch_limit(std::int64_t elements, DType stored) {
  return elements * itemsize(stored) / 1920 * 16 + reduction_scratch_limit(elements) + 1024;
}

/// `out` may be `x` or `y`.
struct Elementwise {
  enum class Kind : std::uint8_t { copy, sign, squared_norm, product, multiply_add };
  enum Slot : std::uint8_t { kOut, kX, kY, kFactor };
  static constexpr int kOperands = 3;

  Kind kind;
  DType compute;
  Operand out;
  Operand x;
  Operand y{};
  Operand factor{};  ///< no data if the factor is `constant`
  Scalar constant{};
  Loop loop;

  [[nodiscard]] bool empty() const { return iteration_count(loop) == 0; }
};

/// For each position of `loop`, an index picks a position of `source`, which adds to x's offset.
struct Gather {
  enum Slot : std::uint8_t { kOut, kX, kIndices };

  int element_bytes;
  void* out;
  const void* x;
  SignFlip flip;
  Operand indices;
  Loop loop;
  Loop source;

  [[nodiscard]] bool empty() const { return iteration_count(loop) == 0; }
};

/// The second half of threshold_and_cluster: each window's peak is known, and the ones to keep
/// move to the front. Windows are handled in segments, so that a long series is shared out.
struct Selection {
  /// Counting fills `kept_so_far` with each segment's count. A scan then accumulates it.
  enum class Step : std::uint8_t { count, write };
  enum Slot : std::uint8_t { kX, kValues, kIndices, kCount };
  static constexpr int kSegment = 256;

  Step step{};
  Operand x;
  Operand values;
  Operand indices;
  Operand count;
  int element_bytes;
  SignFlip flip;
  Offsets strides;  ///< along a series for x, and along its windows for values and indices
  std::int64_t window;
  std::int64_t windows;
  std::int64_t segments;  ///< at least 1
  double threshold;
  double* magnitudes;         ///< [series, windows]
  std::int64_t* peaks;        ///< [series, windows], from each window's start
  std::int64_t* kept_so_far;  ///< [series, segments]; unused with one segment
};

struct ClusterSelection {
  Selection selection;
  Loop series;

  [[nodiscard]] bool empty() const { return iteration_count(series) == 0; }
};

}  // namespace warpfuse::vector
