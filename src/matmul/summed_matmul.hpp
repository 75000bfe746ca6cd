// The operator that derivatives and batches of the whole family come down to. Its own derivatives
// are calls of itself.
#pragma once

#include "warpfuse/matmul.hpp"

namespace warpfuse::matmul_family {

struct SummedOptions {
  bool transpose_a = false;
  bool conjugate_a = false;
  bool transpose_b = false;
  bool conjugate_b = false;
  Scalar alpha = 1;
  Precision precision = Precision::exact;
};

/// out = alpha·a@b, summed along the batch axes that out lacks or has only one of. All three are
/// stacks of matrices, whose batch axes broadcast together.
void summed_matmul(const Context& context, const View& a, const View& b, const View& out,
                   const SummedOptions& options);

/// With no bound on scratch.
Description summed_matmul_results(const View& a, const View& b, const Shape& shape,
                                  const SummedOptions& options);
Description describe_summed_matmul(const View& a, const View& b, const Shape& shape,
                                   const SummedOptions& options);

}  // namespace warpfuse::matmul_family
