// Launches the attention kernel, and after it the one that joins the pieces of split units.
#include <cuda/annotated_ptr>

#include "core/dispatch.hpp"
#include "core/scratch.hpp"
#include "decode/cuda/pieces.cuh"
#include "decode/cuda/share.cuh"

namespace warpfuse::cuda {
namespace decoding {
namespace {

constexpr int kPiecesInFlight = 4;

struct Joining {
  Work work;
  int lanes_log2;
  SmallDivisor by_quads;
  SmallDivisor by_blocks;  ///< of one chunk of one Split
};

/// Reads past the L1 cache, as fresh_integer does.
__device__ __forceinline__ Split fresh_split(const Split* split) {
  return __builtin_bit_cast(Split, __ldcg(reinterpret_cast<const int4*>(split)));
}

/// The attention kernel records a Split long before it ends, so one that is read early is a good
/// guess. The pieces that it names are then fetched while it is read again.
__global__ void __launch_bounds__(kBlock)
join_pieces(const __grid_constant__ Joining joining) {
  const Work& work = joining.work;
  const Plan& plan = work.plan;
  const int lanes = 1 << joining.lanes_log2;
  const auto [job, block] = joining.by_blocks.divide(blockIdx.x);
  const auto [split_index, chunk] = plan.by_chunks.divide(job);
  const auto [query, quad] =
      joining.by_quads.divide((block * kBlock + threadIdx.x) >> joining.lanes_log2);
  const bool exists = query < plan.queries_in(chunk);
  admit_successor();
  Split split = fresh_split(work.splits + split_index);
  if (!split.lies_within(plan.schedule.workers)) split.pieces = 0;
  only_await_predecessor();

  const Split recorded = fresh_split(work.splits + split_index);
  Piece piece;
#pragma unroll 1
  for (;; split = recorded, piece = {}) {
    const int pieces = exists && split.pieces > 1 ? split.pieces : 0;
#pragma unroll 1
    for (int first = threadIdx.x & (lanes - 1); first < pieces; first += kPiecesInFlight * lanes) {
      piece.join<kPiecesInFlight>(first, lanes, pieces, [&](int i) {
        const int holder = (split.first_worker + i) * plan.chunks + chunk;
        const std::int64_t row = piece_row(plan, WorkerShare::piece_of(holder, i == 0), query);
        return Piece{work.weighted[row * quads_of(work) + quad], work.states[row]};
      });
    }
    if (recorded.pieces <= 1) return;
    if (recorded.first_worker == split.first_worker && recorded.pieces == split.pieces) break;
  }
  const Assignment assignment = assignment_of(plan, recorded.unit, chunk);
  const Destination destination =
      destination_of(work.problem.results, assignment.row, query_of(plan, assignment, query));
  piece.join_lanes(lanes);
  if (exists && (threadIdx.x & (lanes - 1)) == 0) {
    QueryWriter<false>(work, destination, recorded.skipped, piece.state)
        .write(quad, piece.weighted);
  }
}

/// What scouts bring has to stay in the L2 cache until its turn, so all other tiles make way.
std::uint64_t tile_policy(const Plan& plan) {
  using Property = ::cuda::access_property;
  return static_cast<std::uint64_t>(plan.schedule.scouts ? Property(Property::streaming{})
                                                         : Property(Property::global{}));
}

void launch_joining(const Launcher& launch, const Work& work) {
  const Plan& plan = work.plan;
  const int lanes_log2 = joining_lanes_log2(plan);
  const std::int64_t quads = ceil_div(work.problem.sizes.dim, 4);
  const std::int64_t blocks = ceil_div(plan.queries_in(0) * quads << lanes_log2, kBlock);
  launch(join_pieces, {blocks * plan.chunks * plan.splits()},
         Joining{work, lanes_log2, SmallDivisor(quads), SmallDivisor(blocks)});
}

}  // namespace

void run(const Context& context, const Launcher& launch, const Attention& problem,
         const Plan& plan) {
  const ScratchLayout layout = scratch_layout(plan, problem.sizes.dim);
  const Scratch scratch(context, layout.total);
  const Work work{plan,
                  problem,
                  tile_policy(plan),
                  scratch.as<float4>(),
                  reinterpret_cast<State*>(scratch.as<char>() + layout.states),
                  reinterpret_cast<Split*>(scratch.as<char>() + layout.splits)};
  if (problem.dtype == DType::f32) {
    attend_in_f32(launch, work);
  } else {
    visit_cached(problem.k_cache.values.dtype, [&]<class Stored>(Tag<Stored>) {
      if constexpr (sizeof(Stored) <= 2) attend_on_tensor_cores<Stored>(launch, work);
    });
  }
  if (plan.schedule.workers > 0) launch_joining(launch, work);
}

}  // namespace decoding

template <>
void solve(const Context& context, const decode::Attention& problem) {
  const Launcher launch(context);
  decoding::run(context, launch, problem, decoding::plan_attention(problem, launch.traits()));
}

}  // namespace warpfuse::cuda
