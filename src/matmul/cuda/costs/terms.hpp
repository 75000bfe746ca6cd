// What the estimates are built from. They use only operations that every machine rounds alike.
#pragma once

#include <cmath>
#include <cstdint>

#include "matmul/cuda/costs/figures.hpp"

namespace warpfuse::matmul_family {

inline constexpr double kMillion = 1e6;
inline constexpr double kCacheLineBytes = 128;

constexpr double real(std::int64_t count) { return static_cast<double>(count); }

/// A little over the largest, as limits that overlap imperfectly are.
template <class... Times>
double slowest(Times... times) {
  return std::sqrt(std::sqrt((... + (times * times * times * times))));
}

/// Further over the largest.
template <class... Times>
double blended(Times... times) {
  return std::sqrt((... + (times * times)));
}

/// Rises from 0 to 1, and is a half at a `ratio` of 1.
constexpr double onset(double ratio) { return ratio * ratio / (1 + ratio * ratio); }

/// From 0, for so few bytes that the L2 cache has them, to 1.
double coldness(double bytes);
double memory_microseconds(double read_bytes, double written_bytes);

/// Of a kernel that writes out, or else PartialSums.
double memory_microseconds(const Survey& survey, bool writes_out, std::int64_t splits);
/// Tiles are taken a row after another. Rows that do not run together each fetch a large b anew.
double rereading_microseconds(const Survey& survey, int tile_rows, int tile_columns,
                              double tiles_at_once, std::int64_t splits);
/// Of the kernel that finishes PartialSums.
double finishing_microseconds(const Survey& survey, std::int64_t splits);

/// The memory that some threads touch at once: `width` bytes at each point of a grid.
class Footprint {
 public:
  explicit Footprint(double width) : width_(width) {}

  /// `stride` is in bytes.
  void repeat(double count, std::int64_t stride);
  /// How many aligned pieces of memory it touches, on average.
  [[nodiscard]] double pieces(double bytes) const;

 private:
  struct Axis {
    double stride;
    double count;
  };

  double width_;
  InlineVector<Axis, 8> axes_;  ///< shortest stride first
};

}  // namespace warpfuse::matmul_family
