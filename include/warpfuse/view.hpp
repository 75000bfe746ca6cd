#pragma once

#include <cstdint>
#include <type_traits>

#include "warpfuse/dtype.hpp"
#include "warpfuse/inline_vector.hpp"

namespace warpfuse {

inline constexpr int kMaxRank = 16;

using Shape = InlineVector<std::int64_t, kMaxRank>;
/// In elements. Zero and negative strides are allowed.
using Strides = InlineVector<std::int64_t, kMaxRank>;

std::int64_t element_count(const Shape& shape);
Strides row_major_strides(const Shape& shape);

struct Device {
  enum class Type : std::uint8_t { cpu, cuda };

  Type type = Type::cpu;
  int index = 0;

  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int index = 0) { return {Type::cuda, index}; }
  [[nodiscard]] constexpr bool is_cuda() const { return type == Type::cuda; }
  friend constexpr bool operator==(Device, Device) = default;
};

/// An array in someone else's memory.
struct View {
  void* data = nullptr;  ///< the element whose indices are all 0
  DType dtype = DType::f32;
  Device device;
  Shape shape;
  Strides strides;
  bool conjugate = false;  ///< memory holds the conjugate of each value
  bool negated = false;    ///< memory holds the negative of each value
  bool read_only = false;

  View() = default;

  /// A row-major view. Assign `strides` afterwards for any other layout.
  View(void* data, DType dtype, const Shape& shape, Device device = {})
      : data(data), dtype(dtype), device(device), shape(shape), strides(row_major_strides(shape)) {}

  /// The same for a standard element type. A pointer to const gives a read-only view.
  template <class T>
  View(T* data, const Shape& shape, Device device = {})
      : View(const_cast<std::remove_const_t<T>*>(data), dtype_of<std::remove_const_t<T>>(), shape,
             device) {
    read_only = std::is_const_v<T>;
  }

  [[nodiscard]] int rank() const { return shape.size(); }
  [[nodiscard]] std::int64_t size() const { return element_count(shape); }
};

}  // namespace warpfuse
