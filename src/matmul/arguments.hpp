// The checks that the Matmul operators share, and their vectors seen as matrices.
#pragma once

#include "core/checks.hpp"
#include "warpfuse/matmul.hpp"

namespace warpfuse::matmul_family {

/// Both have a sound geometry, and the same dtype, which is one that has a product.
void check_factors(const Checks& checks, Named left, Named right);

/// `argument` has a sound geometry and `like`'s dtype.
void check_like(const Checks& checks, Named argument, Named like);

/// Checks a and b, and gives the shape of a@b.
Shape product_shape(const Checks& checks, const View& a, const View& b);

/// alpha and beta are numbers that arrays of this dtype can be scaled by.
void check_scalars(const Checks& checks, const MatmulOptions& options, DType dtype);

// A vector is one row on the left of a product, and one column on the right.

View as_left_matrices(const View& a);
View as_right_matrices(const View& b);
/// With the axes that vectors among a and b took from `result`.
View as_result_matrices(const View& result, const View& a, const View& b);

/// Each matrix of a stack, transposed or conjugated as asked.
View in_form(View matrices, bool transpose, bool conjugate);

}  // namespace warpfuse::matmul_family
