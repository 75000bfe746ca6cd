#include "decode/cuda/attend.cuh"
#include "decode/cuda/tensor_cores.cuh"

namespace warpfuse::cuda::decoding {

template <>
void attend_on_tensor_cores<Half>(const Launcher& launch, const Work& work) {
  launch_attend<TensorCores, Half, 4>(launch, work);
}

}  // namespace warpfuse::cuda::decoding
