// A test array with any strides, on either device.
#pragma once

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "device_array.hpp"

namespace warpfuse::testing {

/// Read and written as row-major values, with the view's lazy signs. It starts poisoned, and so do
/// the gaps between its elements.
class StridedArray {
 public:
  /// The lowest element lies `offset` elements into the allocation.
  StridedArray(DType dtype, const Shape& shape, const Strides& strides, Device device,
               std::int64_t offset)
      : places_(places_of(shape, strides)),
        memory_(dtype, {places_.empty() ? 0 : std::ranges::max(places_) + 1}, device, offset),
        view(memory_) {
    view.shape = shape;
    view.strides = strides;
    if (!places_.empty()) view.data = static_cast<char*>(view.data) + places_[0] * itemsize(dtype);
  }

  operator const View&() const { return view; }

  void set(const Values& values) {
    Values stored(static_cast<const View&>(memory_).size(), poison());
    for (std::size_t i = 0; i < places_.size(); ++i) stored[places_[i]] = with_signs(values[i]);
    memory_.set(stored);
  }

  Values get() {
    const Values stored = memory_.get();
    Values values;
    for (const std::int64_t place : places_) values.push_back(with_signs(stored[place]));
    return values;
  }

  bool gaps_are_poisoned() {
    Values stored = memory_.get();
    for (const std::int64_t place : places_) stored[place] = poison();
    return std::ranges::all_of(
        stored, [this](auto value) { return value == poison() || std::isnan(value.real()); });
  }

 private:
  using Places = std::vector<std::int64_t>;

  static Places places_of(const Shape& shape, const Strides& strides) {
    Places places{0};
    for (int axis = 0; axis < shape.size(); ++axis) {
      const std::int64_t first = strides[axis] < 0 ? (1 - shape[axis]) * strides[axis] : 0;
      for (const std::int64_t outer : std::exchange(places, {})) {
        for (std::int64_t i = 0; i < shape[axis]; ++i) {
          places.push_back(outer + first + i * strides[axis]);
        }
      }
    }
    return places;
  }

  [[nodiscard]] double poison() const {
    return kind_of(view.dtype) == Kind::integer ? -1 : std::nan("");
  }

  [[nodiscard]] std::complex<double> with_signs(std::complex<double> value) const {
    return (view.conjugate ? std::conj(value) : value) * (view.negated ? -1.0 : 1.0);
  }

  Places places_;
  Array memory_;

 public:
  View view;
};

}  // namespace warpfuse::testing
