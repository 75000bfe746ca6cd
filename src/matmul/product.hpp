// The one problem that the Matmul operators hand to a back end: checked, broadcast and folded.
#pragma once

#include <array>
#include <cstdint>

#include "core/complex.hpp"
#include "core/element.hpp"
#include "core/loop.hpp"
#include "core/operand.hpp"
#include "warpfuse/matmul.hpp"

namespace warpfuse::matmul_family {

/// At each position of `batch`: out = alpha·Σ a·b + beta·out, summed over `depth` and `summed`.
///
/// The operands share a dtype. None is negated, and `out` is not conjugated. Any stride may be
/// negative, and those of a and b may be 0. A dimension of size 1 has strides of 0.
struct Product {
  enum Slot : std::uint8_t { kOut, kA, kB };

  Operand out;
  Operand a;
  Operand b;
  Dim rows;     ///< b does not move
  Dim columns;  ///< a does not move; out steps less than along `rows`, or there is one row
  Dim depth;    ///< out does not move; size 0 if there is nothing to add, and then no `summed`
  Loop batch;   ///< may have no dimensions
  Loop summed;  ///< likewise
  Complex<double> alpha;
  Complex<double> beta;
  Precision precision;
  /// The caller's a is this b, and the reverse: the product is that of the transposes.
  bool swapped = false;
  /// Whether a Slot's lines may be read on to the next multiple of 16 bytes, as a packed copy's
  /// may.
  std::array<bool, 3> has_slack{};

  [[nodiscard]] DType dtype() const { return out.dtype; }
  [[nodiscard]] bool reads_out() const { return beta.re != 0 || beta.im != 0; }
  [[nodiscard]] bool empty() const {
    return rows.size == 0 || columns.size == 0 || iteration_count(batch) == 0;
  }
  [[nodiscard]] const Operand& operand_in(Slot slot) const {
    return slot == kOut ? out : slot == kA ? a : b;
  }
};

/// A real factor leaves the two parts apart, so that an infinite one spoils only itself.
template <class T>
WARPFUSE_SHARED T scaled(T factor, T value) {
  if constexpr (kIsComplex<T>) {
    if (factor.im == 0) return {factor.re * value.re, factor.re * value.im};
  }
  return factor * value;
}

/// Alpha or beta in the arithmetic's type.
template <class T>
T number_as(Complex<double> number) {
  if constexpr (kIsComplex<T>) {
    return convert<T>(number);
  } else {
    return static_cast<T>(number.re);
  }
}

/// Of a [..., M, K] and b [..., K, N] into out [..., M, N], which the caller has checked. Along a
/// batch axis that `out` lacks, or where its size is 1, the products are summed.
Product make_product(const View& a, const View& b, const View& out, const MatmulOptions& options);

/// The same work as outᵀ = bᵀ·aᵀ. It does not keep the rule about out's steps.
Product transposed(const Product& product);

// What each back end will do with a product that is not empty. These are pure functions, and their
// `packs_a` and `packs_b` speak of the product's own a and b.

MatmulPlan cpu_plan(const Product& product);
MatmulPlan cuda_plan(const Product& product, bool hopper);

}  // namespace warpfuse::matmul_family
