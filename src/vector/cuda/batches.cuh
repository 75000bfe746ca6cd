// The plan's batch sizes, as the kernels' types see them.
#pragma once

#include "cuda/access.cuh"
#include "vector/cuda/plan.hpp"

namespace warpfuse::cuda {

template <class Stored>
using PackedAs = Packed<Stored, packed_batch(kDTypeOf<Stored>).width>;

/// The batch of a reduction or an elementwise kernel that computes in T.
template <class Access, class T>
inline constexpr Batch kBatchOf = strided_batch(kDTypeOf<T>);
template <class Stored, int Width, class T>
inline constexpr Batch kBatchOf<Packed<Stored, Width>, T> = packed_batch(kDTypeOf<Stored>);

}  // namespace warpfuse::cuda
