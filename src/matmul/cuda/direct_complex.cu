#include "matmul/cuda/direct.cuh"

namespace warpfuse::matmul_family {

template void launch<Complex<float>>(const Job&, const Direct&);
template void launch<Complex<double>>(const Job&, const Direct&);

}  // namespace warpfuse::matmul_family
