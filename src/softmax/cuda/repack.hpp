// A small mask or bias in an awkward dtype or layout, such as a permuted pair bias, would keep all
// of x from the packed kernels. So it is copied first, still broadcast, into dense rows.
#pragma once

#include <initializer_list>
#include <optional>

#include "core/loop.hpp"
#include "core/operand.hpp"
#include "core/scratch.hpp"

namespace warpfuse::cuda {

/// Holds the copy for as long as it lives.
class Repacked {
 public:
  enum class Role : bool { mask, bias };

  /// If a copy pays, queues it, and points `operand` and its strides at it.
  void replace(const Context& context, Role role, Operand& operand, int slot, Dim& axis,
               std::initializer_list<Loop*> rows);

 private:
  std::optional<Scratch> copy_;
};

}  // namespace warpfuse::cuda
