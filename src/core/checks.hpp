// Argument validation, shared by all operators.
#pragma once

#include <bitset>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>

#include "core/message.hpp"
#include "warpfuse/arguments.hpp"
#include "warpfuse/context.hpp"
#include "warpfuse/description.hpp"
#include "warpfuse/error.hpp"

namespace warpfuse {

/// An array argument and the name that errors call it. A null view is an absent argument.
struct Named {
  std::string_view name;
  const View* view;
};

inline const View* pointer_to(const std::optional<View>& view) { return view ? &*view : nullptr; }

using Arguments = std::initializer_list<Named>;
using AxisSet = std::bitset<kMaxRank>;

/// Whether a result may be the very same elements as an input.
enum class InPlace : bool { refused, allowed };

/// The checks of one operator. Each failure starts with the operator's name.
class Checks {
 public:
  constexpr explicit Checks(std::string_view name) : name_(name) {}

  template <class ErrorType = ValueError, class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    throw ErrorType(message(name_, ": ", parts...));
  }

  // While describing: no data is needed.

  void dtype(std::string_view name, DType given, std::initializer_list<DType> allowed) const;
  /// Sizes are not negative, match the strides in number, and have a product that fits.
  void geometry(Named argument) const;
  /// Checks each input's geometry and dtype, and returns the dtype that they promote to.
  [[nodiscard]] DType arithmetic(Arguments inputs) const;
  [[nodiscard]] Shape broadcast(Arguments inputs) const;
  void broadcasts_to(Named argument, Named target) const;
  /// Nonzero keeps, so any dtype will do but float8 and the complex ones.
  void mask(Named argument, Named target) const;
  /// `dtype` is f32 or f64.
  void finite(std::string_view name, double value, DType dtype) const;
  void countable(std::string_view name, const Shape& shape) const;
  /// Counts from 0. A 0-d array accepts 0 and -1, as if it were one element long.
  [[nodiscard]] int axis(std::int64_t axis, int rank) const;
  [[nodiscard]] AxisSet axes(const Axes& axes, int rank) const;

  // Before running.

  /// Everything is on the context's device, and the results are as described and safe to write.
  void arrays(const Context& context, Arguments inputs, const Description& description,
              std::initializer_list<const View*> results,
              InPlace in_place = InPlace::refused) const;
  /// The same for an array that the operator updates from `inputs`.
  void updated(const Context& context, Arguments inputs, Named target,
               InPlace in_place = InPlace::allowed) const;
  /// `result` can hold indices up to `extent`: narrow results are only 32-bit.
  void indexable(Named result, std::int64_t extent) const;

 private:
  void accessible(const Context& context, Named argument) const;
  void writable(Named target, Arguments inputs, InPlace in_place) const;

  std::string_view name_;
};

/// The alignment in bytes that a view's data must have.
int required_alignment(DType dtype, Device device);

/// Whether WARPFUSE_CHECK asks for indices on the GPU to be awaited and checked.
bool checks_device_values();

}  // namespace warpfuse
