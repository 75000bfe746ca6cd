#include "core/zeros.hpp"

#include "core/loop.hpp"
#include "warpfuse/vector.hpp"

namespace warpfuse {

void set_to_zero(const Context& context, const View& target) {
  if (target.size() == 0) return;
  // A sum of no terms. Axes of size 1 are left out, to make room for theirs.
  View total(target.data, target.dtype, {}, target.device);
  View terms(nullptr, target.dtype, {0}, target.device);
  total.negated = target.negated;
  for (const Dim& dim : folded(make_loop(target.shape, {&target}))) {
    total.shape.push_back(dim.size);
    total.strides.push_back(dim.strides[0]);
    terms.shape.push_back(dim.size);
    terms.strides.push_back(0);
  }
  sum(context, terms, total, {.axis = 0, .dtype = target.dtype});
}

}  // namespace warpfuse
