// Running sums that are wider than what they add, so that error does not grow with length.
//
// Kernels add a few terms pairwise in their own precision and hand the result to an Accumulator.
// A value-initialised one is zero.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/complex.hpp"

namespace warpfuse {

/// The widest type of T's kind.
template <class T>
using Wide = std::conditional_t<std::is_integral_v<T>, std::int64_t,
                                std::conditional_t<kIsComplex<T>, Complex<double>, double>>;

/// Floats add up in a double, and integers exactly.
template <class T>
struct Accumulator {
  Wide<T> sum;

  WARPFUSE_SHARED void add(Wide<T> term) { sum += term; }
  WARPFUSE_SHARED void merge(const Accumulator& other) { sum += other.sum; }
  [[nodiscard]] WARPFUSE_SHARED Wide<T> value() const { return sum; }
};

/// Doubles carry the rounding error of each addition along (Knuth's two-sum).
template <>
struct Accumulator<double> {
  double sum;
  double error;

  WARPFUSE_SHARED void add(double term) {
    const double rounded = sum + term;
    const double term_kept = rounded - sum;
    error += (sum - (rounded - term_kept)) + (term - term_kept);
    sum = rounded;
  }
  WARPFUSE_SHARED void merge(const Accumulator& other) {
    add(other.sum);
    error += other.error;
  }
  /// After an infinity the error is NaN, and the plain sum is the answer.
  [[nodiscard]] WARPFUSE_SHARED double value() const {
    return std::isfinite(error) ? sum + error : sum;
  }
};

template <class T>
struct Accumulator<Complex<T>> {
  Accumulator<T> re;
  Accumulator<T> im;

  template <class Part>
  WARPFUSE_SHARED void add(Complex<Part> term) {
    re.add(term.re);
    im.add(term.im);
  }
  WARPFUSE_SHARED void merge(const Accumulator& other) {
    re.merge(other.re);
    im.merge(other.im);
  }
  [[nodiscard]] WARPFUSE_SHARED Complex<double> value() const { return {re.value(), im.value()}; }
};

/// Combines term(First), ..., term(First + Count - 1) as a balanced tree, keeping their order.
WARPFUSE_EITHER_SIDE
template <int Count, int First = 0, class Term, class Combine>
WARPFUSE_SHARED auto fold_tree(const Term& term, const Combine& combine) {
  if constexpr (Count == 1) {
    return term(First);
  } else {
    return combine(fold_tree<Count / 2, First>(term, combine),
                   fold_tree<Count - Count / 2, First + Count / 2>(term, combine));
  }
}

WARPFUSE_EITHER_SIDE
template <int Count, class Term>
WARPFUSE_SHARED auto pairwise_sum(const Term& term) {
  return fold_tree<Count>(term, [](auto a, auto b) { return a + b; });
}

}  // namespace warpfuse
