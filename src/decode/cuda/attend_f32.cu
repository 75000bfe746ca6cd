#include "decode/cuda/attend.cuh"
#include "decode/cuda/float_cores.cuh"

namespace warpfuse::cuda::decoding {

void attend_in_f32(const Launcher& launch, const Work& work) {
  visit_cached(work.problem.k_cache.values.dtype, [&]<class Stored>(Tag<Stored>) {
    if constexpr (!kIs16Bit<Stored>) launch_attend<FloatCores, Stored, 1>(launch, work);
  });
}

}  // namespace warpfuse::cuda::decoding
