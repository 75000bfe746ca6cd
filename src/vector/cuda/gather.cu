// A thread loads a few indices, then all the elements that they name, then stores them.
#include "core/element_access.hpp"
#include "core/indexer.hpp"
#include "cuda/launch.cuh"
#include "vector/backends.hpp"
#include "vector/cuda/plan.hpp"

namespace warpfuse::cuda {
namespace {

using vector::Gather;
using enum Gather::Slot;

constexpr int kPerThread = 4;

struct GatherParams {
  void* out;
  const void* x;
  const void* indices;
  SignFlip flip;
  std::int64_t extent;
  Offsets strides;
  Tiling tiling;
  Indexer<> source;
  Indexer<> runs;
};

template <class Bits, class Index>
__launch_bounds__(kBlock)
__global__ void gather_slots(const __grid_constant__ GatherParams p) {
  const auto [run, first, share] = p.tiling.place(global_thread(), {1, kPerThread});
  const Offsets at = advanced(p.runs(run), p.strides, first);
  await_predecessor();
  if (global_thread() >= p.tiling.slots()) return;

  std::int64_t positions[kPerThread];
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    const int step = i * share.step;
    positions[i] =
        step < share.remaining
            ? static_cast<const Index*>(p.indices)[at[kIndices] + step * p.strides[kIndices]]
            : p.extent;
  }
  Bits elements[kPerThread] = {};  // what an index out of range gives
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    const std::int64_t position = positions[i] < 0 ? positions[i] + p.extent : positions[i];
    if (position < 0 || position >= p.extent) continue;
    elements[i] = load(static_cast<const Bits*>(p.x) + at[kX] + i * share.step * p.strides[kX] +
                       p.source(position)[kX]);
  }
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    const int step = i * share.step;
    if (step < share.remaining)
      store(static_cast<Bits*>(p.out) + at[kOut] + step * p.strides[kOut], p.flip(elements[i]));
  }
}

}  // namespace

void solve(const Context& context, const Gather& given) {
  const Gather problem = widened(given);
  const GatherParams params{problem.out,
                            problem.x,
                            problem.indices.data,
                            problem.flip,
                            iteration_count(problem.source),
                            problem.loop[0].strides,
                            Tiling(problem.loop, {1, kPerThread}, kWarpLog2),
                            Indexer<>(problem.source),
                            Indexer<>(outer_dims(problem.loop))};
  const Launcher launch(context);
  visit_bits(problem.element_bytes, [&]<class Bits>(Tag<Bits>) {
    launch(problem.indices.dtype == DType::i32 ? gather_slots<Bits, std::int32_t>
                                               : gather_slots<Bits, std::int64_t>,
           {ceil_div(params.tiling.slots(), kBlock)}, params);
  });
}

}  // namespace warpfuse::cuda
