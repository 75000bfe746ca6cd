#include "cuda/clear.cuh"

namespace warpfuse::cuda {
namespace {

/// With one, blocks cannot start as fast as memory takes their words.
constexpr int kWordsPerThread = 4;

struct ClearParams {
  uint4* words;
  std::int64_t count;
};

__launch_bounds__(kBlock)
__global__ void clear_words(const ClearParams p) {
  const std::int64_t first = std::int64_t{blockIdx.x} * kWordsPerThread * kBlock + threadIdx.x;
  await_predecessor();
#pragma unroll
  for (int i = 0; i < kWordsPerThread; ++i) {
    if (first + i * kBlock < p.count) p.words[first + i * kBlock] = {};
  }
}

}  // namespace

void clear(const Launcher& launch, void* scratch, std::int64_t bytes) {
  const ClearParams params{static_cast<uint4*>(scratch), bytes / static_cast<int>(sizeof(uint4))};
  launch(clear_words, {ceil_div(params.count, kWordsPerThread * kBlock)}, params);
}

}  // namespace warpfuse::cuda
