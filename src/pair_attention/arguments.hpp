// What the two Pair-bias attention operators check, and lay out, alike.
#pragma once

#include <initializer_list>

#include "core/batch.hpp"
#include "core/score_terms.hpp"
#include "pair_attention/problems.hpp"

namespace warpfuse::pair_attention {

/// A call's inputs, once their shapes and dtypes have passed.
class CheckedInputs {
 public:
  CheckedInputs(const Checks& checks, const View& q, const View& k, const View& v,
                const PairAttentionOptions& options);

  /// That of a stack of matrices with no broadcast axis.
  [[nodiscard]] Shape shape(std::int64_t rows, std::int64_t columns) const;
  [[nodiscard]] Shape out_shape() const { return shape(queries(), width()); }
  [[nodiscard]] Shape state_shape() const { return shape(queries(), 2); }

  [[nodiscard]] std::int64_t queries() const { return size_from_end(q_, 2); }
  [[nodiscard]] std::int64_t keys() const { return size_from_end(k_, 2); }
  [[nodiscard]] std::int64_t width() const { return size_from_end(q_, 1); }
  [[nodiscard]] bool empty() const { return keys() == 0 || element_count(out_shape()) == 0; }

  [[nodiscard]] Named mask() const { return {"mask", pointer_to(options_.mask)}; }
  [[nodiscard]] Named bias(int i) const { return bias_of(options_.biases, i); }

  /// A view, if not null, and the stack to make of it.
  struct Placed {
    const View* view;
    Stack* stack;
  };

  /// Fills `inputs` and the other stacks. The batch is folded as far as all of them allow.
  void lay_out(Inputs& inputs, std::initializer_list<Placed> others) const;

 private:
  void check_factors(const Checks& checks);
  void check_terms(const Checks& checks) const;

  const View& q_;
  const View& k_;
  const View& v_;
  const PairAttentionOptions& options_;
  Shape batch_;
};

}  // namespace warpfuse::pair_attention
