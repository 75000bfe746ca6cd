// Types of the arguments that are not arrays.
#pragma once

#include <complex>
#include <concepts>
#include <cstdint>
#include <initializer_list>

#include "warpfuse/view.hpp"

namespace warpfuse {

/// The axes to reduce: one, several or all. Negative ones count from the end.
class Axes {
 public:
  using List = InlineVector<std::int64_t, kMaxRank>;

  Axes(std::int64_t axis) : list_{axis} {}
  Axes(std::initializer_list<std::int64_t> axes) : list_(axes) {}
  explicit Axes(const List& axes) : list_(axes) {}

  static Axes all() {
    Axes axes{List{}};
    axes.all_ = true;
    return axes;
  }

  [[nodiscard]] bool is_all() const { return all_; }
  [[nodiscard]] const List& list() const { return list_; }

 private:
  List list_;
  bool all_ = false;
};

/// A number that takes the precision of the arrays it meets, as Python's do in NumPy.
struct Scalar {
  Kind kind = Kind::integer;
  std::int64_t integer = 0;  ///< exact, when `kind` is integer
  double re = 0;
  double im = 0;

  Scalar() = default;
  template <std::integral T>
  Scalar(T value) : integer(value), re(static_cast<double>(value)) {}
  template <std::floating_point T>
  Scalar(T value) : kind(Kind::real), re(value) {}
  template <class T>
  Scalar(std::complex<T> value) : kind(Kind::complex), re(value.real()), im(value.imag()) {}
};

}  // namespace warpfuse
