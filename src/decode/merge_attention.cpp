#include "core/checks.hpp"
#include "core/dispatch.hpp"
#include "decode/problems.hpp"

namespace warpfuse {
namespace {

using namespace decode;

constexpr Checks kChecks("merge_attention");

}  // namespace

Description describe::merge_attention(const View& outs, const View& lses) {
  kChecks.input({"outs", &outs}, {DType::f16, DType::bf16, DType::f32});
  kChecks.input({"lses", &lses}, {DType::f32});
  if (outs.rank() < 2) kChecks.fail("outs has shape ", outs.shape, "; expected [parts, ..., D]");
  const Shape expected(outs.shape.begin(), outs.shape.end() - 1);
  if (lses.shape != expected) {
    kChecks.fail("lses has shape ", lses.shape, "; expected ", expected,
                 ", which is outs's less D");
  }
  return {{{"out", outs.dtype, {outs.shape.begin() + 1, outs.shape.end()}},
           {"lse", DType::f32, {expected.begin() + 1, expected.end()}}}};
}

void merge_attention(const Context& context, const View& outs, const View& lses, const View& out,
                     const View& lse) {
  kChecks.arrays(context, {{"outs", &outs}, {"lses", &lses}}, describe::merge_attention(outs, lses),
                 {&out, &lse});
  const int last = lse.rank();
  Loop rows;
  for (int axis = last - 1; axis >= 0; --axis) {
    rows.push_back(
        {lse.shape[axis],
         {out.strides[axis], outs.strides[axis + 1], lse.strides[axis], lses.strides[axis + 1]}});
  }
  dispatch(context,
           Merge{.out = operand(out),
                 .outs = operand(outs),
                 .lse = operand(lse),
                 .lses = operand(lses),
                 .parts = {outs.shape[0], {0, outs.strides[0], 0, lses.strides[0]}},
                 .channels = {out.shape[last], {out.strides[last], outs.strides[last + 1]}},
                 .rows = folded(rows)});
}

}  // namespace warpfuse
