// The SIMD steps that take some queries through one tile of keys: score, weigh, accumulate.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "decode/problems.hpp"

namespace warpfuse::cpu::attention {

using namespace warpfuse::decode;

inline constexpr int kTileKeys = 32;
inline constexpr int kMostLanes = 16;

/// A bit for each of a tile's keys.
using KeySet = std::uint64_t;

/// The keys before `end`, which may lie outside the tile.
constexpr KeySet keys_before(int end) {
  return end <= 0 ? 0 : ~KeySet{0} >> (64 - std::min(end, kTileKeys));
}

inline constexpr KeySet kWholeTile = keys_before(kTileKeys);

/// A tile's keys or values, each with its channels side by side. Keys past `count` are readable.
struct Rows {
  const std::byte* base;
  const std::int64_t* offsets;
  int count;
};

/// Memory that a kernel's next call will read. It asks for it bit by bit as it works, so that
/// arithmetic hides the wait, wherever pages and strides have put it.
struct Upcoming {
  Rows runs{};
  int run_bytes = 0;
};

/// A tile's rows, and those that the next call will read. Either may be none.
struct Stream {
  Rows rows;
  Rows following;
};

/// A query's softmax so far.
struct Tally {
  /// Add up to Σ e^(score - peak).
  std::array<float, kMostLanes> sums;
  float peak;
};

/// What one query adds to its scores in one tile.
struct Terms {
  KeySet seen;
  const float* bias;  ///< null for none
  float slope;
  int distance;  ///< from the tile's first key to the query
};

/// Consecutive queries. Each has `pitch` channels, and `kTileKeys` scores that become weights.
struct Queries {
  int count;
  int pitch;
  const float* channels;
  float* scores;
  Tally* tallies;
  float* sums;  ///< Σ e^(score - peak)·value

  [[nodiscard]] Queries slice(int first, int length) const {
    return {length,
            pitch,
            channels + first * pitch,
            scores + first * kTileKeys,
            tallies + first,
            sums + first * pitch};
  }
};

/// For one dtype of cache.
struct Kernels {
  /// Channels are read this many at a time, so a pitch is a multiple of it.
  int step;
  /// The kernels see the cache's numbers divided by this.
  float unit;
  /// Puts a query's channels in the order in which the cache's are cheapest to widen.
  void (*arrange)(float* channels, int pitch);
  /// Puts sums back from that order.
  void (*restore)(float* channels, int pitch);
  void (*score)(const Queries& queries, const Rows& keys, const Upcoming& upcoming);
  void (*weigh)(const Queries& queries, const Terms* terms, float scale, float softcap);
  void (*accumulate)(const Queries& queries, const Rows& values, const Upcoming& upcoming);
  /// For lone queries, whose little arithmetic leaves only memory to wait for: scores one tile
  /// while it accumulates the one before. Both may be the same query's.
  void (*score_and_accumulate)(const Queries& scored, const Stream& keys, const Queries& weighed,
                               const Stream& values);
  /// The largest pitch that the above takes.
  int widest_in_registers;
};

const Kernels& kernels_for(DType cache);

}  // namespace warpfuse::cpu::attention
