// A thread loads a few indices, then all the elements that they name, then stores them.
#include "core/dispatch.hpp"
#include "core/element_access.hpp"
#include "cuda/thread_batches.cuh"
#include "vector/cuda/plan.hpp"
#include "vector/problems.hpp"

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
  Indexer<> source;
  ThreadBatches<> batches;
};

template <class Bits, class Index>
__launch_bounds__(kBlock)
__global__ void gather_elements(const __grid_constant__ GatherParams p) {
  const auto [at, share] = p.batches.mine({1, kPerThread});
  const Offsets& strides = p.batches.strides();
  await_predecessor();

  std::int64_t positions[kPerThread];
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    const int step = i * share.step;
    positions[i] =
        step < share.remaining
            ? static_cast<const Index*>(p.indices)[at[kIndices] + step * strides[kIndices]]
            : p.extent;
  }
  Bits elements[kPerThread] = {};  // what an index out of range gives
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    const std::int64_t position = positions[i] < 0 ? positions[i] + p.extent : positions[i];
    if (position < 0 || position >= p.extent) continue;
    elements[i] = load(static_cast<const Bits*>(p.x) + at[kX] + i * share.step * strides[kX] +
                       p.source(position)[kX]);
  }
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    const int step = i * share.step;
    if (step < share.remaining)
      store(static_cast<Bits*>(p.out) + at[kOut] + step * strides[kOut], p.flip(elements[i]));
  }
}

}  // namespace

template <>
void solve(const Context& context, const Gather& given) {
  const Gather problem = widened(given);
  const GatherParams params{problem.out,
                            problem.x,
                            problem.indices.data,
                            problem.flip,
                            iteration_count(problem.source),
                            Indexer<>(problem.source),
                            {problem.loop, {1, kPerThread}}};
  const Launcher launch(context);
  visit_bits(problem.element_bytes, [&]<class Bits>(Tag<Bits>) {
    launch(problem.indices.dtype == DType::i32 ? gather_elements<Bits, std::int32_t>
                                               : gather_elements<Bits, std::int64_t>,
           params.batches.grid(), params);
  });
}

}  // namespace warpfuse::cuda
