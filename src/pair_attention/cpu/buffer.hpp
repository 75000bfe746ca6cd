// A thread's own tiles, which are too large for its stack.
#pragma once

#include <algorithm>
#include <cstdint>
#include <new>

#include "core/integer_math.hpp"
#include "cpu/cache.hpp"
#include "pair_attention/cpu/kernels.hpp"

namespace warpfuse::cpu::pair {

/// Dirty rows, with room for their padding.
template <class T>
class Buffer : public Rows<T> {
 public:
  Buffer(std::int64_t rows, std::int64_t columns) {
    this->pitch = round_up(columns, kMostLanes);
    // Rows that lie a large power of two apart would compete for a few sets of the cache.
    if (this->pitch * sizeof(T) % kCrowdedPitch == 0) this->pitch += kMostLanes;
    if (rows == 0) return;
    this->data = static_cast<T*>(::operator new(rows* this->pitch * sizeof(T), kAlignment));
  }
  ~Buffer() { ::operator delete(this->data, kAlignment); }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  void clear(std::int64_t first, std::int64_t rows) const {
    std::fill_n((*this)[first], rows * this->pitch, 0);
  }

 private:
  static constexpr std::int64_t kMostLanes = 16;
  static constexpr std::int64_t kCrowdedPitch = 512;
  static constexpr std::align_val_t kAlignment{kCacheLine};
};

/// to = factor·totals, rounded to T.
template <class T>
void narrow(const double* __restrict totals, double factor, std::int64_t count, T* __restrict to) {
  for (std::int64_t i = 0; i < count; ++i) to[i] = static_cast<T>(totals[i] * factor);
}

}  // namespace warpfuse::cpu::pair
