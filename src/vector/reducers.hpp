// From a Reduction's kind to the state that its kernels carry, for both back ends.
#pragma once

#include "core/accumulator.hpp"
#include "core/element_access.hpp"
#include "vector/peak.hpp"
#include "vector/problems.hpp"

namespace warpfuse::vector {

/// Where a row's finished state goes.
struct ReductionResults {
  Operand value;
  Operand index;

  template <class T>
  WARPFUSE_SHARED void write(const Offsets& row, const Accumulator<T>& state) const {
    store_element(value, row[Reduction::kValue], state.total());
  }

  template <class Order>
  WARPFUSE_SHARED void write(const Offsets& row, const Peak<Order>& state) const {
    store_element(value, row[Reduction::kValue], Order::result(state.key));
    if (index.data != nullptr) store_element(index, row[Reduction::kIndex], state.index);
  }
};

/// The state of a row before its first element.
template <class State>
WARPFUSE_SHARED State initial_state() {
  if constexpr (requires { State::none(); }) {
    return State::none();
  } else {
    return State{};
  }
}

/// Calls `f(Tag<Order>{})` for a reduction that finds a peak among values of type T.
template <class T, class F>
void visit_order(Reduction::Kind kind, F&& f) {
  if (kind == Reduction::Kind::smallest) return f(Tag<Smallest<T>>{});
  if (kind == Reduction::Kind::largest) return f(Tag<Largest<T>>{});
  return f(Tag<LargestMagnitude<T>>{});
}

}  // namespace warpfuse::vector
