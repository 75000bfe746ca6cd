// What the attention kernels are given.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/warp.cuh"
#include "decode/cuda/plan.hpp"
#include "decode/results.hpp"

namespace warpfuse::cuda::decoding {

struct Work {
  Plan plan;
  Attention problem;
  std::uint64_t tile_policy;  ///< for the L2 cache
  float4* weighted;           ///< [piece, query, channel / 4]
  State* states;              ///< [piece, query]
  Split* splits;
};

/// A plain call has a kernel for each kind of Schedule. One more serves all other calls.
enum class Route : std::uint8_t { plain_clusters, plain_workers, general };

template <class Cores>
inline constexpr KernelShape kShapeOf{Cores::kDim, Cores::kQueryTiles};

template <class Cores, bool Plain>
inline constexpr bool kMayHaveScouts =
    Plain&& kShapeOf<Cores>.suits_scouts(sizeof(typename Cores::Stored));

template <bool Plain>
__device__ __forceinline__ int warps_of(const Plan& plan) {
  return Plain ? kMostWarps : plan.schedule.warps;
}

/// __syncthreads, for all warps but the scouts.
template <bool Plain>
__device__ __forceinline__ void sync_warps() {
  if constexpr (Plain) {
    asm volatile("bar.sync 1, %0;" ::"n"(kMostWarps * kWarp) : "memory");
  } else {
    __syncthreads();
  }
}

/// The same, and returns whether `holds` in all of their threads.
template <bool Plain>
__device__ __forceinline__ bool sync_warps_and(bool holds) {
  if constexpr (!Plain) return __syncthreads_and(holds) != 0;
  int all = 0;
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %1, 0; bar.red.and.pred p, 1, %2, p; selp.b32 %0, 1, 0, p; }"
      : "=r"(all)
      : "r"(static_cast<int>(holds)), "n"(kMostWarps * kWarp)
      : "memory");
  return all != 0;
}

/// Of the block. Offsets say less than pointers, and so cost a GPU less.
template <class T = char>
__device__ __forceinline__ T* shared_at(int offset) {
  extern __shared__ __align__(128) char shared[];
  return reinterpret_cast<T*>(shared + offset);
}

__device__ __forceinline__ QueryNotes& notes_of(const Plan& plan, int query) {
  return shared_at<QueryNotes>(plan.shared.notes)[query];
}

/// One chunk of one unit.
struct Assignment {
  int row;
  int kv_head;
  int chunk;
};

struct Query {
  int token;
  int head;
};

__device__ __forceinline__ Assignment assignment_of(const Plan& plan, int unit, int chunk) {
  const auto [row, kv_head] = plan.by_kv_heads.divide(unit);
  return {row, kv_head, chunk};
}

/// `index` counts within the chunk.
__device__ __forceinline__ Query query_of(const Plan& plan, const Assignment& assignment,
                                          int index) {
  const auto [token, member] =
      plan.by_group.divide(assignment.chunk * plan.shape.queries() + index);
  return {token, assignment.kv_head * plan.group + member};
}

__device__ __forceinline__ Destination destination_of(const Results& results, int row,
                                                      Query query) {
  return {results.out.offset(row, query.token, query.head),
          results.lse.offset(row, query.token, query.head), query.head};
}

/// Launches the kernel for the plan's shape. Each is instantiated in a file of its own.
template <class Stored>
void attend_on_tensor_cores(const Launcher& launch, const Work& work);
void attend_in_f32(const Launcher& launch, const Work& work);

}  // namespace warpfuse::cuda::decoding
