#include "softmax/partial_sums.hpp"

#include "warpfuse/vector.hpp"

namespace warpfuse::softmax_family {

void add_up(const Context& context, const PartialSums& sums) {
  View total(sums.total.data, sums.total.dtype, {}, context.device);
  View parts(sums.part.data, sums.part.dtype, {}, context.device);
  total.negated = sums.total.negated;
  const auto append = [](View& view, std::int64_t size, std::int64_t stride) {
    view.shape.push_back(size);
    view.strides.push_back(stride);
  };

  Axes::List axes;
  if (sums.count != 1) {
    append(parts, sums.count, sums.stride);
    axes.push_back(0);
  }
  for (const Dim& dim : folded(sums.loop)) {
    append(total, dim.size, dim.strides[PartialSums::kTotal]);
    append(parts, dim.size, dim.strides[PartialSums::kPart]);
  }
  sum(context, parts, total, {.axis = Axes(axes), .dtype = total.dtype});
}

}  // namespace warpfuse::softmax_family
