#include "cuda/clear.cuh"

namespace warpfuse::cuda {
namespace {

struct ClearParams {
  uint4* words;
  std::int64_t count;
};

__launch_bounds__(kBlock)
__global__ void clear_words(const ClearParams p) {
  await_predecessor();
  if (global_thread() < p.count) p.words[global_thread()] = {};
}

}  // namespace

void clear(const Launcher& launch, void* scratch, std::int64_t bytes) {
  const ClearParams params{static_cast<uint4*>(scratch), bytes / static_cast<int>(sizeof(uint4))};
  launch(clear_words, {ceil_div(params.count, kBlock)}, params);
}

}  // namespace warpfuse::cuda
