// Argument validation, shared by all operators.
#pragma once

#include <bitset>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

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

/// A row-major result that has no memory yet.
inline View unallocated(const ResultSpec& spec) { return {nullptr, spec.dtype, spec.shape}; }

using Arguments = std::initializer_list<Named>;
using AxisSet = std::bitset<kMaxRank>;

inline constexpr std::initializer_list<DType> kIndexDTypes = {DType::i32, DType::i64};
inline constexpr std::initializer_list<DType> kRealDTypes = {DType::f16, DType::bf16, DType::f32,
                                                             DType::f64};
inline constexpr std::initializer_list<DType> kInexactDTypes = {
    DType::f16, DType::bf16, DType::f32, DType::f64, DType::c64, DType::c128};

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
  /// Geometry and dtype, of an argument that may be absent.
  void input(Named argument, std::initializer_list<DType> allowed) const;
  /// Geometry, dtype and shape.
  void matches(const View& view, const ResultSpec& spec) const;
  /// The caller's result, checked, if it is given. Otherwise a row-major one without data.
  [[nodiscard]] View result_or_default(const std::optional<View>& given,
                                       const ResultSpec& spec) const;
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

  /// The value that an option's word stands for.
  template <class Value>
  [[nodiscard]] Value choice(
      std::string_view name, std::string_view word,
      std::initializer_list<std::pair<std::string_view, Value>> choices) const {
    for (const auto& [known, value] : choices) {
      if (known == word) return value;
    }
    std::vector<std::string> quoted;
    for (const auto& known : choices) quoted.push_back(message("'", known.first, "'"));
    fail(name, " is '", word, "'; expected ", one_of(quoted));
  }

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
  /// "a, b or c"
  static std::string one_of(const std::vector<std::string>& words);

  void accessible(const Context& context, Named argument) const;
  void writable(Named target, Arguments inputs, InPlace in_place) const;

  std::string_view name_;
};

/// The alignment in bytes that a view's data must have.
int required_alignment(DType dtype, Device device);

/// Whether WARPFUSE_CHECK asks for indices on the GPU to be awaited and checked.
bool checks_device_values();

}  // namespace warpfuse
