// warpfuse's private copy of OpenBLAS (cmake/OpenBLAS.cmake), which never starts a thread.
#pragma once

#include <string>

#include "matmul/cpu/block.hpp"

namespace warpfuse::cpu::matmul {

/// While it lives, that many threads may call multiply_with_blas. If memory is short they take
/// turns, and if there is none for even one, this throws std::bad_alloc.
class BlasThreads {
 public:
  explicit BlasThreads(int count);
  ~BlasThreads();
  BlasThreads(const BlasThreads&) = delete;
  BlasThreads& operator=(const BlasThreads&) = delete;

 private:
  int count_;
};

/// One product of matrices, on the calling thread. Each has a unit stride, which for out is along
/// the columns, and another that is no less than its extent. All offsets fit 32 bits.
void multiply_with_blas(const Block& block);

/// OpenBLAS's own words for its version and for the kernels in use. Not for two threads at once.
std::string blas_configuration();

}  // namespace warpfuse::cpu::matmul
