// The heads of the new tokens that a block prepares for a segment: its queries, and then any keys
// and values to append. Those go to the caches, and also to shared memory, from where they join the
// tile that they belong to. So nothing waits to read them back.
#pragma once

#include "decode/cuda/segments.cuh"
#include "decode/cuda/tiles.cuh"
#include "decode/tokens.hpp"

namespace warpfuse::cuda::decoding {

/// In shared memory, they are a dense [token, key or value, channel].
template <class Stored, int Dim>
__device__ __forceinline__ Stored* appended_head(const Plan& plan, int token, bool is_key) {
  return shared_at<Stored>(plan.shared.appended) + (2 * token + (is_key ? 0 : 1)) * Dim;
}

/// By a whole warp, once the rest of the tile has arrived. The first token has row `first_row`,
/// which may be in the tile before.
template <class Stored, int Dim>
__device__ __forceinline__ void insert_appended(const Work& work, char* tile, int first_row) {
  using Layout = Tile<Stored, Dim>;
  const auto* packs =
      reinterpret_cast<const uint4*>(appended_head<Stored, Dim>(work.plan, 0, true));
#pragma unroll 1
  for (unsigned i = lane_index(); i < 2U * Layout::kPacks * work.problem.sizes.tokens; i += kWarp) {
    const unsigned row = first_row + i / (2 * Layout::kPacks);
    const bool is_key = i / Layout::kPacks % 2 == 0;
    const int offset = Layout::pack_offset(row, i % Layout::kPacks,
                                           is_key && work.plan.fetch_keys == Fetch::interleaved);
    if (row < kTileKeys)
      *reinterpret_cast<uint4*>(tile + (is_key ? 0 : Layout::kBytes) + offset) = packs[i];
  }
  __syncwarp();
}

struct NewHead {
  Token token;
  bool is_query;
  bool is_key;

  [[nodiscard]] __device__ __forceinline__ bool rotates() const { return is_query || is_key; }
  [[nodiscard]] __device__ __forceinline__ const Projection& source(
      const Attention& problem) const {
    return is_query ? problem.q : is_key ? problem.k : problem.v;
  }
};

struct NewHeads {
  Assignment assignment;
  int first_slot;
  int queries;
  int count;
  bool stores;

  __device__ __forceinline__ NewHeads(const Work& work, const Segment& segment)
      : assignment(segment),
        first_slot(segment.span.first_query),
        queries(work.plan.queries_in(segment.chunk)),
        count(queries + (segment.appends ? 2 * work.problem.sizes.tokens : 0)),
        stores(segment.stores) {}

  [[nodiscard]] __device__ __forceinline__ NewHead at(const Work& work, int index) const {
    const bool is_query = index < queries;
    const auto [token, head] = is_query ? query_of(work.plan, assignment, index)
                                        : Query{(index - queries) >> 1, assignment.kv_head};
    return {{assignment.row, token, head, first_slot + token},
            is_query,
            !is_query && ((index - queries) & 1) == 0};
  }

  /// A thread for each query.
  template <bool Plain>
  __device__ __forceinline__ void write_notes(const Work& work) const {
    if (static_cast<int>(threadIdx.x) >= queries) return;
    const Scoring& scoring = work.problem.scoring;
    const Query query = query_of(work.plan, assignment, threadIdx.x);
    QueryNotes& notes = notes_of(work.plan, threadIdx.x);
    notes.destination = destination_of(work.problem.results, assignment.row, query);
    notes.slot = first_slot + query.token;
    if (work.plan.terms != Terms::none) {
      notes.mask_offset = scoring.mask.offset(assignment.row, query.token, query.head);
      notes.bias_offset = scoring.bias.offset(assignment.row, query.token, query.head);
    }
    const Array<1>& slopes = scoring.alibi_slopes;
    if (!Plain) notes.slope = slopes.given() ? read_real(slopes, slopes.offset(query.head)) : 0;
  }
};

}  // namespace warpfuse::cuda::decoding
