#include "vector/flatten.hpp"

#include "core/dispatch.hpp"
#include "vector/problems.hpp"

namespace warpfuse::vector {

std::optional<View> flat_view(const View& x) {
  const Loop loop = folded(make_loop(x.shape, {&x}));
  if (loop.size() > 1) return std::nullopt;
  View flat = x;
  flat.shape = {loop[0].size};
  flat.strides = {loop[0].strides[0]};
  return flat;
}

void copy_flat(const Context& context, const View& x, const View& flat, DType compute) {
  Loop loop = make_loop(x.shape, {nullptr, &x});
  assign_dense_strides(loop, Elementwise::kOut, flat.strides[0]);
  dispatch(context, Elementwise{.kind = Elementwise::Kind::copy,
                                .compute = compute,
                                .out = operand(flat),
                                .x = operand(x),
                                .loop = folded_in_memory_order(loop, Elementwise::kOperands)});
}

}  // namespace warpfuse::vector
