#pragma once

#include <cstdint>

#include "core/divisor.hpp"
#include "core/loop.hpp"

namespace warpfuse {

/// `base`, moved `steps` along `strides`.
WARPFUSE_SHARED Offsets advanced(Offsets base, const Offsets& strides, std::int64_t steps = 1) {
  for (int i = 0; i < kMaxOperands; ++i) base[i] += steps * strides[i];
  return base;
}

/// Turns a position in a Loop into each operand's offset. A small Capacity keeps a kernel's
/// parameters small, which makes it cheaper to launch.
template <int Capacity = kMaxLoopRank>
class Indexer {
 public:
  /// The loop has at most Capacity dimensions, and may have none.
  explicit Indexer(const Loop& loop) : divided_(loop.empty() ? 0 : loop.size() - 1) {
    for (int d = 0; d < loop.size(); ++d) strides_[d] = loop[d].strides;
    for (int d = 0; d < divided_; ++d) sizes_[d] = Divisor(loop[d].size);
  }

  WARPFUSE_SHARED Offsets operator()(std::int64_t position) const {
    Offsets offsets{};
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int d = 0; d < divided_; ++d) {
      const auto [outer, inner] = sizes_[d].divide(position);
      offsets = advanced(offsets, strides_[d], inner);
      position = outer;
    }
    return advanced(offsets, strides_[divided_], position);
  }

 private:
  int divided_;  // the outermost dimension needs no division
  Divisor sizes_[Capacity - 1];
  Offsets strides_[Capacity]{};
};

}  // namespace warpfuse
