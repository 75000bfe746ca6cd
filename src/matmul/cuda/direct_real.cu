#include "matmul/cuda/direct.cuh"

namespace warpfuse::matmul_family {

template void launch<Half>(const Job&, const Direct&);
template void launch<BFloat16>(const Job&, const Direct&);
template void launch<float>(const Job&, const Direct&);
template void launch<double>(const Job&, const Direct&);

}  // namespace warpfuse::matmul_family
