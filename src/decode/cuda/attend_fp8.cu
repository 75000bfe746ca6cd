#include "decode/cuda/attend.cuh"
#include "decode/cuda/tensor_cores.cuh"

namespace warpfuse::cuda::decoding {

template <>
void attend_on_tensor_cores<Float8>(const Launcher& launch, const Work& work) {
  launch_attend<TensorCores, Float8, 4>(launch, work);
}

}  // namespace warpfuse::cuda::decoding
