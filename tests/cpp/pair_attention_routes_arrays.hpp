// A tensor on a device, in any of the layouts that pair-bias attention must take.
#pragma once

#include <numeric>

#include "core/message.hpp"
#include "pair_attention_reference.hpp"
#include "strided_array.hpp"

namespace warpfuse::testing::pair_reference {

enum class Layout : std::uint8_t {
  dense,
  unaligned,     ///< starts one element into its allocation
  heads_inside,  ///< [n, s, heads, d] in memory
  ending_node,   ///< [s, heads, n, d] in memory
  heads_last,    ///< [n, s, d, heads] in memory, as a projection leaves a pair bias
  transposed,    ///< the last two axes are swapped
  padded,        ///< no two axes fold, but rows stay aligned
  spaced,        ///< every other element
  reversed,      ///< along every axis
  negated,
  expanded,  ///< with stride 0 along the first axis; not for results
};

inline std::ostream& operator<<(std::ostream& stream, Layout layout) {
  constexpr const char* kNames[]{"dense",      "unaligned",  "heads_inside", "ending_node",
                                 "heads_last", "transposed", "padded",       "spaced",
                                 "reversed",   "negated",    "expanded"};
  return stream << kNames[static_cast<int>(layout)];
}

inline Shape index_of(const Shape& shape, std::int64_t element) {
  Shape index = shape;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    index[axis] = element % shape[axis];
    element /= shape[axis];
  }
  return index;
}

/// It starts as NaN, and so do the gaps between its elements.
class LaidOut {
 public:
  LaidOut(DType dtype, const Shape& shape, Layout layout, Device device)
      : array_(dtype, shape, strides_of(shape, layout), device,
               layout == Layout::unaligned ? 1 : 0) {
    array_.view.negated = layout == Layout::negated;
  }

  [[nodiscard]] const View& view() const { return array_.view; }

  void set(const Tensor& tensor) { array_.set({tensor.values.begin(), tensor.values.end()}); }

  Tensor get() {
    Tensor tensor(view().shape);
    std::ranges::transform(array_.get(), tensor.values.begin(),
                           [](auto value) { return value.real(); });
    return tensor;
  }

  /// The same for a result, whose gaps must be untouched.
  Tensor result(std::string_view name) {
    EXPECT_TRUE(array_.gaps_are_poisoned()) << "the gaps of " << name << " were written";
    return get();
  }

 private:
  static Strides strides_of(const Shape& shape, Layout layout) {
    const int last = shape.size() - 1;
    const int heads = std::max(last - 2, 0);
    std::vector<int> order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    if (layout == Layout::heads_inside) std::swap(order[heads], order[last - 1]);
    if (layout == Layout::ending_node) std::swap(order[0], order[last - 1]);
    if (layout == Layout::transposed) std::swap(order[last], order[last - 1]);
    if (layout == Layout::heads_last)
      std::rotate(&order[heads], &order[heads + 1], &order[last] + 1);

    Strides strides = shape;
    std::int64_t stride = layout == Layout::spaced ? 2 : 1;
    for (int i = last; i >= 0; --i) {
      strides[order[i]] = layout == Layout::reversed ? -stride : stride;
      stride = stride * shape[order[i]] + (layout == Layout::padded ? 8 : 0);
    }
    if (layout == Layout::expanded) strides[0] = 0;
    return strides;
  }

  StridedArray array_;
};

}  // namespace warpfuse::testing::pair_reference
