// The Softmax family. docs/softmax.md defines each operator.
//
// Every function checks all its arguments before it writes anything. On a GPU it queues work on the
// context's stream and returns. Its namesake in `describe` gives the results to allocate.
#pragma once

#include <cstdint>
#include <optional>

#include "warpfuse/context.hpp"
#include "warpfuse/description.hpp"
#include "warpfuse/view.hpp"

namespace warpfuse {

inline constexpr int kMaxBiases = 2;

using Biases = InlineVector<View, kMaxBiases>;

/// What a row gives when the mask keeps none of it: zeros, or 1/n everywhere.
enum class EmptyRows : std::uint8_t { zero, uniform };

struct SoftmaxOptions {
  std::optional<View> mask{};  ///< nonzero keeps
  Biases biases{};             ///< each in x's dtype or f32
  double scale = 1;
  std::int64_t axis = -1;
  EmptyRows empty_rows = EmptyRows::zero;
};

struct SoftmaxBackwardOptions {
  std::optional<View> mask{};
  double scale = 1;
  std::int64_t axis = -1;
};

/// softmax(scale·x + biases) over the entries that the mask keeps. `out` may be `x`.
void softmax(const Context& context, const View& x, const View& out,
             const SoftmaxOptions& options = {});

/// From the gradient of softmax's result `y`, those of x and of each bias that is wanted.
void softmax_backward(const Context& context, const View& grad, const View& y, const View& grad_x,
                      const Biases& grad_biases = {}, const SoftmaxBackwardOptions& options = {});

namespace describe {

Description softmax(const View& x, const SoftmaxOptions& options = {});
/// Only the shapes and dtypes of `biases` matter.
Description softmax_backward(const View& grad, const View& y, const Biases& biases = {},
                             const SoftmaxBackwardOptions& options = {});

}  // namespace describe
}  // namespace warpfuse
