#include <algorithm>

#include "core/checks.hpp"
#include "core/dispatch.hpp"
#include "core/scratch.hpp"
#include "vector/cpu/index_range.hpp"
#include "vector/gradient_operators.hpp"
#include "vector/indices_along.hpp"
#include "vector/problems.hpp"
#include "warpfuse/vector.hpp"

namespace warpfuse {
namespace {

using vector::Gather;
using vector::Reduction;

constexpr Checks kChecks("take");

/// The axes of x that the indices run over: [first, last).
struct AxisRange {
  int first;
  int last;
};

AxisRange indexed_axes(const View& x, const TakeOptions& options) {
  if (!options.axis) return {0, x.rank()};
  const int axis = kChecks.axis(*options.axis, x.rank());
  return {axis, std::min(axis + 1, x.rank())};
}

std::int64_t extent_of(const View& x, AxisRange range) {
  return element_count(Shape(x.shape.begin() + range.first, x.shape.begin() + range.last));
}

/// Waits for the device, if there is one.
std::int64_t extreme_index(const Context& context, const View& indices, Reduction::Kind kind) {
  const Scratch result(context, sizeof(std::int64_t));
  Reduction problem{.kind = kind,
                    .compute = indices.dtype,
                    .x = operand(indices),
                    .value = {result.as(), DType::i64},
                    .reduced = make_loop(indices.shape, {&indices})};
  problem.fold();
  dispatch(context, problem);
  if (!context.device.is_cuda()) return *result.as<std::int64_t>();
  std::int64_t index = 0;
  cuda::read_back(context, &index, result.as(), sizeof index);
  return index;
}

void check_indices(const Context& context, const View& indices, std::int64_t extent) {
  if (context.device.is_cuda() ? !checks_device_values() : cpu::all_in_range(indices, extent))
    return;
  for (const auto kind : {Reduction::Kind::largest, Reduction::Kind::smallest}) {
    const std::int64_t index = extreme_index(context, indices, kind);
    if (index < -extent || index >= extent) {
      kChecks.fail<IndexError>("indices holds ", index, ", out of range for an axis of size ",
                               extent, "; expected ", -extent, " to ", extent - 1);
    }
  }
}

Description describe_gather(const View& x, const View& indices, AxisRange range,
                            const Shape& result) {
  if (extent_of(x, range) == 0 && indices.size() > 0) {
    kChecks.fail<IndexError>("indices is not empty, but x of shape ", x.shape,
                             " has nothing to take along that axis");
  }
  kChecks.countable("the result", result);
  return {{{"out", x.dtype, result}},
          workspace_bytes(sizeof(std::int64_t)) + vector::reduction_scratch_limit(indices.size())};
}

void gather(const Context& context, const View& x, const View& indices, const View& out,
            const Loop& loop, const Loop& source) {
  if (indices.size() > 0) check_indices(context, indices, iteration_count(source));
  dispatch(context, Gather{.element_bytes = itemsize(x.dtype),
                           .out = out.data,
                           .x = x.data,
                           .flip = SignFlip(operand(x), operand(out)),
                           .indices = operand(indices),
                           .loop = folded_in_memory_order(loop, /*operands=*/1),
                           .source = folded(source)});
}

}  // namespace

Description describe::take(const View& x, const View& indices, const TakeOptions& options) {
  kChecks.geometry({"x", &x});
  kChecks.input({"indices", &indices}, kIndexDTypes);
  const AxisRange range = indexed_axes(x, options);
  if (const int rank = x.rank() - (range.last - range.first) + indices.rank(); rank > kMaxRank) {
    kChecks.fail("x and indices give a result of ", rank, " dimensions; the limit is ", kMaxRank);
  }

  Shape shape(x.shape.begin(), x.shape.begin() + range.first);
  for (const std::int64_t size : indices.shape) shape.push_back(size);
  for (int axis = range.last; axis < x.rank(); ++axis) shape.push_back(x.shape[axis]);
  return describe_gather(x, indices, range, shape);
}

void take(const Context& context, const View& x, const View& indices, const View& out,
          const TakeOptions& options) {
  kChecks.arrays(context, {{"x", &x}, {"indices", &indices}}, describe::take(x, indices, options),
                 {&out});
  const AxisRange range = indexed_axes(x, options);

  // The result's axes are x's leading ones, then those of the indices, then x's trailing ones.
  Loop loop = make_loop(out.shape, {&out});
  Loop source;
  Dim* dim = loop.begin();
  const auto follow = [&dim](const View& view, int first, int last, Gather::Slot slot) {
    for (int axis = last - 1; axis >= first; --axis) (dim++)->strides[slot] = view.strides[axis];
  };
  follow(x, range.last, x.rank(), Gather::kX);
  follow(indices, 0, indices.rank(), Gather::kIndices);
  follow(x, 0, range.first, Gather::kX);
  for (int axis = range.last - 1; axis >= range.first; --axis) {
    source.push_back({x.shape[axis], {0, x.strides[axis]}});
  }

  gather(context, x, indices, out, loop, source);
}

Description describe::take_along_axis(const View& x, const View& indices, std::int64_t axis) {
  const int along = vector::check_indices_along(kChecks, {"x", &x}, indices, axis);
  Shape shape = x.shape;
  shape[along] = indices.shape[along];
  return describe_gather(x, indices, {along, along + 1}, shape);
}

void take_along_axis(const Context& context, const View& x, const View& indices, const View& out,
                     std::int64_t axis) {
  kChecks.arrays(context, {{"x", &x}, {"indices", &indices}},
                 describe::take_along_axis(x, indices, axis), {&out});
  const int along = kChecks.axis(axis, x.rank());
  Loop loop = make_loop(out.shape, {&out, &x, &indices});
  loop[x.rank() - 1 - along].strides[Gather::kX] = 0;
  gather(context, x, indices, out, loop, {{x.shape[along], {0, x.strides[along]}}});
}

}  // namespace warpfuse
