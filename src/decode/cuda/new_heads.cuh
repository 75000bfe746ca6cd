// The heads of the new tokens that a block prepares for a segment: its queries, and then any keys
// and values to append. Those go to the caches, and also form a tile of their own in shared memory,
// so that nothing waits to read them back.
#pragma once

#include "decode/cuda/segments.cuh"
#include "decode/tokens.hpp"

namespace warpfuse::cuda::decoding {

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

  __device__ __forceinline__ NewHeads(const Work& work, const Segment& segment)
      : assignment(segment),
        first_slot(segment.span.first_query),
        queries(work.plan.queries_in(segment.chunk)),
        count(queries + (segment.appends ? 2 * work.problem.sizes.tokens : 0)) {}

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
    if (Plain || !work.plan.adjusts_scores) return;
    const Array<1>& slopes = scoring.alibi_slopes;
    notes.slope = slopes.given() ? read_real(slopes, slopes.offset(query.head)) : 0;
    notes.mask_offset = scoring.mask.offset(assignment.row, query.token, query.head);
    notes.bias_offset = scoring.bias.offset(assignment.row, query.token, query.head);
  }
};

}  // namespace warpfuse::cuda::decoding
