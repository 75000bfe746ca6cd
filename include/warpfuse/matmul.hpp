// The Matmul family. docs/matmul.md defines each operator.
//
// Every function checks all its arguments before it writes anything. On a GPU it queues work on the
// context's stream and returns. Its namesake in `describe` gives the results to allocate.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "warpfuse/arguments.hpp"
#include "warpfuse/context.hpp"
#include "warpfuse/description.hpp"
#include "warpfuse/view.hpp"

namespace warpfuse {

/// `tf32` lets a GPU round the factors of f32 and c64 products to 11 significant bits.
enum class Precision : std::uint8_t { exact, tf32 };

struct MatmulOptions {
  Scalar alpha = 1;  ///< with 0, `a` and `b` are not read
  Scalar beta = 0;   ///< with 0, `out` is not read
  Precision precision = Precision::exact;
};

struct MatmulBackwardOptions {
  bool accumulate = false;
  Precision precision = Precision::exact;
};

/// How a product will run.
struct MatmulPlan {
  std::string_view route;
  /// Whether the operand passes through a copy in scratch.
  bool packs_a = false;
  bool packs_b = false;
  bool packs_out = false;
  /// Into how many pieces the route cuts each sum. It adds them up in a fixed order.
  int splits = 1;
  std::size_t scratch_bytes = 0;
};

/// out = alpha·a@b + beta·out, with NumPy's rules for vectors and batches.
void matmul(const Context& context, const View& a, const View& b, const View& out,
            const MatmulOptions& options = {});

/// From the gradient of a@b, those of a and b that are wanted. One with stride 0 along a batch axis
/// where its operand is broadcast receives the sum over that axis, once.
void matmul_backward(const Context& context, const View& a, const View& b, const View& grad,
                     const std::optional<View>& grad_a, const std::optional<View>& grad_b,
                     const MatmulBackwardOptions& options = {});

/// out[i, j] = x[i]·y[j], with no conjugate. x and y are flattened in row-major order.
void outer(const Context& context, const View& x, const View& y, const View& out);

/// On a's device. It reads addresses but no data. An absent `out` is row-major and aligned.
MatmulPlan matmul_plan(const View& a, const View& b, const std::optional<View>& out = {},
                       const MatmulOptions& options = {});

// Scratch depends on strides and alignment, so give the views that the call will get. An absent
// result is taken to be row-major and aligned to 16 bytes, and so is null data.
namespace describe {

Description matmul(const View& a, const View& b, const std::optional<View>& out = {},
                   const MatmulOptions& options = {});
/// Its results are both gradients.
Description matmul_backward(const View& a, const View& b, const View& grad,
                            const std::optional<View>& grad_a = {},
                            const std::optional<View>& grad_b = {},
                            const MatmulBackwardOptions& options = {});
Description outer(const View& x, const View& y, const std::optional<View>& out = {});

}  // namespace describe
}  // namespace warpfuse
