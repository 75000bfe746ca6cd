// From a Reduction's kind to the state that its kernels carry, for both back ends.
#pragma once

#include "core/accumulator.hpp"
#include "core/element_access.hpp"
#include "vector/peak.hpp"
#include "vector/problems.hpp"

namespace warpfuse::vector {

/// A state is a Peak, which has one, or an Accumulator.
template <class State>
inline constexpr bool kHasIndex = requires(State state) {
  state.index;
};

/// The state of a row before its first element.
template <class State>
WARPFUSE_SHARED State initial_state() {
  if constexpr (kHasIndex<State>) {
    return State::none();
  } else {
    return State{};
  }
}

/// Where a row's finished state goes.
struct ReductionResults {
  Operand value;
  Operand index;

  template <class State>
  WARPFUSE_SHARED void write(const Offsets& row, const State& state) const {
    store_element(value, row[Reduction::kValue], state.value());
    if constexpr (kHasIndex<State>) {
      if (index.data != nullptr) store_element(index, row[Reduction::kIndex], state.index);
    }
  }
};

/// Calls `f(Tag<Order>{})` for a reduction that finds a peak among values of type T.
template <class T, class F>
void visit_order(Reduction::Kind kind, F&& f) {
  if (kind == Reduction::Kind::smallest) return f(Tag<Smallest<T>>{});
  if (kind == Reduction::Kind::largest) return f(Tag<Largest<T>>{});
  return f(Tag<LargestMagnitude<T>>{});
}

}  // namespace warpfuse::vector
