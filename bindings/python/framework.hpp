// How the module reads, makes and schedules the arrays of one Python framework.
#pragma once

#include <dlpack/dlpack.h>
#include <nanobind/nanobind.h>

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "core/checks.hpp"
#include "warpfuse/view.hpp"

namespace warpfuse::python {

namespace nb = nanobind;

/// Which argument of which operator, for error messages.
struct Argument {
  const Checks& checks;
  std::string_view name;
};

class Framework {
 public:
  /// Takes the hooks of an adapter: see EagerAdapter in adapters/eager.py.
  explicit Framework(nb::handle adapter);

  /// Nullopt if a View cannot address the array: it is misaligned, byte-swapped, or has strides
  /// that are not whole elements. So too if it must be unwrapped, or is not this framework's. The
  /// adapter then finds a stand-in, or refuses it.
  [[nodiscard]] std::optional<View> view(nb::handle array, const Argument& argument) const;

  /// An uninitialised row-major array on the device of `like`.
  [[nodiscard]] nb::object empty(nb::handle like, DType dtype, const Shape& shape) const;

  [[nodiscard]] bool huge_pages() const { return huge_pages_; }
  [[nodiscard]] bool scratch_on_heap() const { return scratch_on_heap_; }

  [[nodiscard]] void* current_stream(Device device) const;

  /// For a lack of host memory that did not come from `empty`.
  [[noreturn]] void raise_out_of_memory(std::string_view op) const;

 private:
  [[nodiscard]] View from_dlpack(nb::handle array, const Argument& argument) const;
  [[nodiscard]] std::optional<View> from_layout(nb::handle array, const Argument& argument) const;
  [[nodiscard]] std::optional<View> from_array_struct(nb::handle array,
                                                      const Argument& argument) const;
  [[nodiscard]] DType dtype_of(nb::handle array, const Argument& argument) const;

  nb::object array_types_;
  nb::object plain_type_;
  nb::object dtype_named_;
  nb::object empty_;
  nb::object stream_;
  nb::object layout_;
  nb::object memory_error_;
  bool lazy_signs_;
  bool huge_pages_;
  bool scratch_on_heap_;
  const DLPackExchangeAPI* exchange_ = nullptr;
  // Filled on first use, under the GIL: some dtypes are slow to import.
  mutable std::array<nb::object, kDTypes.size()> dtypes_;
  mutable nb::dict dtype_numbers_;
  // Interned, since they are looked up on every call.
  nb::object dtype_name_ = nb::steal(PyUnicode_InternFromString("dtype"));
  nb::object array_struct_name_ = nb::steal(PyUnicode_InternFromString("__array_struct__"));
  nb::object is_conj_name_ = nb::steal(PyUnicode_InternFromString("is_conj"));
  nb::object is_neg_name_ = nb::steal(PyUnicode_InternFromString("is_neg"));
};

std::string type_name_of(nb::handle object);
nb::tuple to_tuple(const Shape& shape);
DType to_dtype(nb::handle name, const Argument& argument);
/// Refuses more than kMaxRank entries.
Shape to_shape(nb::handle sequence, const Argument& argument);

}  // namespace warpfuse::python
