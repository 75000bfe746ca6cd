// How an Attention is spread over the GPU. Plain C++, so that it can be tested without one.
//
// A *unit* is one KV head of one row. Its keys come in *tiles*, and its queries in *chunks*, which
// is as many as a warp's registers hold. Blocks that differ only in their chunk read the same keys
// at the same time, so memory serves them once.
#pragma once

#include <cstdint>

#include "core/divisor.hpp"
#include "cuda/device.hpp"
#include "cuda/tiling.hpp"
#include "decode/problems.hpp"

namespace warpfuse::cuda::decoding {

using namespace decode;

inline constexpr int kTileKeys = 16;
/// The columns of one tensor-core product.
inline constexpr int kTileQueries = 8;
/// Of a new token in 16 bits.
inline constexpr int kPackChannels = 8;
static_assert(kMaxDecodeTokens <= kTileKeys, "the appended tokens lie in one tile or two");

/// What a kernel is compiled for, beside its dtypes.
struct KernelShape {
  int dim;          ///< 64, 128 or 256; a smaller head is padded with zeros
  int query_tiles;  ///< 1, 2 or 4

  [[nodiscard]] constexpr int queries() const { return query_tiles * kTileQueries; }
  /// In registers of each lane.
  [[nodiscard]] constexpr int accumulators() const { return query_tiles * dim / 4; }
  /// On one multiprocessor, going by registers.
  [[nodiscard]] constexpr int most_blocks(bool plain) const {
    return plain && accumulators() <= 32 ? 3 : 2;
  }
  /// Its plain kernels fill a multiprocessor's share of the bandwidth with one block, and take at
  /// most a third of its registers.
  [[nodiscard]] constexpr bool suits_scouts(int cached_bytes) const {
    return dim == 128 && query_tiles == 1 && cached_bytes == 2;
  }
};

inline constexpr int kMostAccumulators = 128;
inline constexpr int kMostWarps = 4;
inline constexpr int kMostStages = 4;
inline constexpr int kMostWorkerBlocks = kMaxPartials / 2;

struct Schedule {
  int warps = kMostWarps;  ///< in a block
  int stages = 1;          ///< tiles that each warp has in shared memory or on their way
  /// If there are no workers, a cluster of 2^this blocks takes each chunk of each unit.
  int cluster_log2 = 0;
  /// For each chunk, this many blocks take equal shares of the tiles of all units, going by the
  /// lengths. A second kernel joins the pieces of the units that they cut.
  int workers = 0;
  /// A block asks for at least this much shared memory, to keep others off its multiprocessor.
  int claimed_bytes = 0;
  /// The most tiles to prefetch for each warp while the kernel before ends.
  int prefetches = 0;
  /// The next kernel may start this many rounds before a block's end.
  int lead = 0;
  /// Whether each warp has a second one that prefetches for it: see prefetch.cuh.
  bool scouts = false;
};

/// Enough that a block takes over half of a multiprocessor's registers, at this many each.
constexpr int threads_with_scouts(int registers) {
  return (registers > 128 ? 2 : 3) * kMostWarps * kWarp;
}

/// Where a query's results go, in elements.
struct Destination {
  std::int64_t out;
  std::int64_t lse;
  int head;
};

/// What a block keeps of each of its queries.
struct alignas(16) QueryNotes {
  Destination destination;
  std::int64_t mask_offset;
  std::int64_t bias_offset;
  int slot;
  float slope;
  /// Undoes the power of two that brought the query into f16's range, for an 8-bit cache.
  float factor;
};

/// Byte offsets in a block's shared memory, which starts with its queries.
struct SharedLayout {
  int appended;
  int scouts_recalled;
  int notes;  ///< all before them starts as zeros
  int key_terms;
  int mailbox;
  int inbox;
  int warps;
  int per_warp;  ///< its stages, and afterwards its results
  int total;
};

/// A warp leaves a row of this many floats for each query: the weighted values, then the State.
constexpr int result_pitch(int dim) { return dim + 4; }

/// A block of a cluster gets a slice of the weighted values, and a State, from each block.
WARPFUSE_SHARED int inbox_bytes_per_query(int dim, int cluster_log2) {
  return 4 * dim + (8 << cluster_log2);
}

/// How a cache's tiles reach shared memory.
enum class Fetch : std::uint8_t {
  rows,         ///< each key's channels are adjacent and aligned
  interleaved,  ///< only each pack of 16 bytes is
  words,        ///< they are adjacent, and aligned to four bytes
  elements
};

constexpr bool moves_packs(Fetch fetch) {
  return fetch == Fetch::rows || fetch == Fetch::interleaved;
}

/// What the mask and the bias vary with, within a unit.
enum class Terms : std::uint8_t { none, by_key, by_score };
/// By each warp.
inline constexpr int kBufferedKeyTerms = 8 * kTileKeys;

/// Says which workers hold the pieces of a unit.
struct alignas(16) Split {
  int unit;
  int first_worker;
  int pieces;
  bool skipped;

  [[nodiscard]] constexpr bool lies_within(int workers) const {
    return first_worker >= 0 && pieces <= workers - first_worker;
  }
};

/// A unit counts as this many tiles more than it has, for the time that it takes to start and end.
/// On an H100, 6 and 40 were each up to 10% slower over short ragged rows.
inline constexpr int kUnitOverhead = 16;
/// In tiles. Smaller shares would only make more pieces to join.
inline constexpr int kLeastShare = 8;

struct Plan {
  KernelShape shape;
  Schedule schedule{};
  SharedLayout shared{};
  Fetch fetch_keys;
  Fetch fetch_values;
  /// Each tile is a run of slots in one row or page, and moves in packs.
  bool whole_tiles;
  /// The new tokens, their biases and their angles move in packs.
  bool packed_tokens;
  /// The queries need no arithmetic before they are multiplied.
  bool copies_queries = false;
  Terms terms;
  /// Some score needs more than its scale, its key's term and a check of its position.
  bool adjusts_scores;
  /// Four channels of `out` can be written in one store.
  bool packed_out;
  /// The usual call, which has kernels without the code for any other: everything moves in packs,
  /// and no score is adjusted.
  bool plain = false;
  /// How many threads of a block share one query when its warps' results are joined.
  int query_threads_log2 = 0;
  int mask_bytes;
  std::uint64_t mask_bits;
  int group;
  int queries;  ///< of a unit
  int chunks;
  int units;
  SmallDivisor by_group;
  SmallDivisor by_chunks;
  SmallDivisor by_kv_heads;
  SmallDivisor by_workers{};

  [[nodiscard]] std::int64_t blocks() const {
    return chunks *
           (schedule.workers > 0 ? schedule.workers : std::int64_t{units} << schedule.cluster_log2);
  }
  /// There is a Split for each unit or for each worker, whichever are fewer.
  [[nodiscard]] WARPFUSE_SHARED int splits() const { return std::min(units, schedule.workers); }
  [[nodiscard]] WARPFUSE_SHARED int queries_in(int chunk) const {
    return std::min(shape.queries(), queries - chunk * shape.queries());
  }
};

/// Byte offsets in scratch, which starts with the pieces' weighted values. Each block may leave two
/// pieces: of the unit that its share starts inside, and of the one that it ends inside.
struct ScratchLayout {
  std::int64_t states;
  std::int64_t splits;
  std::int64_t total;
};

Plan plan_attention(const Attention& problem, DeviceTraits device);
/// `plan` need only say what does not depend on the Schedule.
Schedule schedule_for(const Attention& problem, const Plan& plan, DeviceTraits device);

/// Of keys and values together.
int tile_bytes(const Attention& problem, KernelShape shape);
SharedLayout shared_layout(const Attention& problem, const Plan& plan, Schedule schedule);
ScratchLayout scratch_layout(const Plan& plan, int dim);

/// How many lanes of the second kernel share four channels of one query.
int joining_lanes_log2(const Plan& plan);

}  // namespace warpfuse::cuda::decoding
