// warpfuse's private copy of OpenBLAS (cmake/OpenBLAS.cmake), which never starts a thread.
#pragma once

#include <string>

#include "matmul/cpu/block.hpp"

namespace warpfuse::cpu::matmul {

/// One product of matrices, on the calling thread. Each has a unit stride, which for out is along
/// the columns, and another that is no less than its extent. All offsets fit 32 bits.
void multiply_with_blas(const Block& block);

/// OpenBLAS's own words for its version and for the kernels in use. Not for two threads at once.
std::string blas_configuration();

}  // namespace warpfuse::cpu::matmul
