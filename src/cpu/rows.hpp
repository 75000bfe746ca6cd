#pragma once

#include <cstdint>

namespace warpfuse::cpu {

/// Dense rows. A pitch of 0 repeats one.
template <class T>
struct Rows {
  T* data = nullptr;
  std::int64_t pitch = 0;

  [[nodiscard]] T* operator[](std::int64_t row) const { return data + row * pitch; }
  [[nodiscard]] Rows from(std::int64_t row, std::int64_t column = 0) const {
    return {(*this)[row] + column, pitch};
  }
};

}  // namespace warpfuse::cpu
