// What the reduction kernels ask of a reduction. A Reducer<Access> has:
//
//   Value, State           what it computes in, and what it carries for a row; State has merge()
//   kInputs                how many operands it reads
//   along(state, inputs)   folds a batch of one row into that row's state
//   across(states, inputs) folds a batch of neighbouring rows, an element into each state
#pragma once

#include "vector/cuda/batches.cuh"
#include "vector/reducers.hpp"

namespace warpfuse::cuda {

using vector::Reduction;

/// One batch of each input.
struct ReductionInputs {
  const Operand (&operands)[Reduction::kInputs];
  Offsets offsets;  ///< kIndex holds the index of the batch's first element
  const Offsets& strides;
  Share share;
  int lead = 0;  ///< as a Cursor's

  __device__ Cursor operator[](int slot) const {
    return {operands[slot], offsets[slot], strides[slot], share, lead};
  }
};

}  // namespace warpfuse::cuda
