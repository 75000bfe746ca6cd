#include "matmul/cuda/tiles.cuh"

namespace warpfuse::matmul_family {

template void launch<Half>(const Job&, const Tiles&);

}  // namespace warpfuse::matmul_family
