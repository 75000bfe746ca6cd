// Each kernel is written once, over an *access*: PackedRows or StridedRows, for a count of packs
// or of elements that is known at compile time.
#pragma once

#include <utility>

#include "softmax/cuda/packed_rows.cuh"
#include "softmax/cuda/strided_rows.cuh"

namespace warpfuse::cuda {

/// Calls `f(Tag<Access>{})` with the access that holds `batch` of each row of `dtype`.
template <Direction kDirection, class F>
void visit_access(DType dtype, Batch batch, const F& f) {
  visit_float(dtype, [&]<class Stored>(Tag<Stored>) {
    const auto try_count = [&]<int kCount>() {
      constexpr DType kDType = kDTypeOf<Stored>;
      if constexpr (has_kernel(kDirection, kDType, {1, kCount})) {
        if (batch.width == 1 && batch.packs == kCount)
          f(Tag<StridedRows<Computed<Stored>, kCount>>{});
      }
      if constexpr (has_kernel(kDirection, kDType, {pack_width(kDType), kCount})) {
        if (batch.width > 1 && batch.packs == kCount) f(Tag<PackedRows<Stored, kCount>>{});
      }
    };
    [&]<int... kCounts>(std::integer_sequence<int, kCounts...>) {
      (try_count.template operator()<kCounts + 1>(), ...);
    }
    (std::make_integer_sequence<int, kMostHeld>{});
  });
}

}  // namespace warpfuse::cuda
