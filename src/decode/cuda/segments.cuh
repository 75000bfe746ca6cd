// A block's part of one unit, and the lengths that it follows from.
#pragma once

#include "decode/cuda/work.cuh"

namespace warpfuse::cuda::decoding {

/// The high word is 0 for an i32.
struct IntegerWords {
  unsigned low;
  unsigned high;

  bool operator==(const IntegerWords&) const = default;
};

/// Reads past the L1 cache. It may thus come before await_predecessor too, as a hint: no stale
/// line is left for a later read to find.
__device__ __forceinline__ IntegerWords fresh_integer(const Operand& array, std::int64_t offset) {
  const bool wide = array.dtype == DType::i64;
  const unsigned* words = array.as<unsigned>() + (wide ? 2 * offset : offset);
  return {__ldcg(words), wide ? __ldcg(words + 1) : 0};
}

__device__ __forceinline__ IntegerWords fresh_length(const Attention& problem, int row) {
  if (!problem.lengths.given()) return {static_cast<unsigned>(problem.common_length), 0};
  return fresh_integer(problem.lengths, problem.lengths.offset(row));
}

__device__ __forceinline__ Span span_of(const Attention& problem, IntegerWords length) {
  return span_of_length(problem, length.high == 0 ? static_cast<int>(length.low) : -1);
}

/// A block's part of one unit. Its warp w takes the tiles at positions first + 16w, and then each
/// `step` further, up to `end`.
struct Segment : Assignment {
  Span span;
  int first;
  int step;
  int end;
  /// Some of its tiles hold appended tokens. Those can span two tiles, and so two blocks.
  bool appends;
  /// It is the one block that writes them to the caches.
  bool stores;
  /// Where in scratch the result goes, or -1 if it stays on the chip.
  int piece;
  /// Whether the block has no more to do after this.
  bool last;
};

__device__ __forceinline__ int first_tile_position(const Span& span) {
  return span.first & -kTileKeys;
}

}  // namespace warpfuse::cuda::decoding
