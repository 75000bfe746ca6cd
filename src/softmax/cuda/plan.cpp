#include "softmax/cuda/plan.hpp"

#include <algorithm>
#include <optional>

#include "cuda/dense_rows.hpp"
#include "softmax/cuda/row_operand.hpp"
#include "softmax/cuda/row_plans.hpp"
#include "softmax/cuda/walks.hpp"

namespace warpfuse::cuda {
namespace {

using softmax_family::Backward;
using softmax_family::Forward;

bool is_dense(const Operand& operand, std::int64_t stride) {
  return operand.data == nullptr || (stride == 1 && !operand.negated);
}

bool suits_packs(std::int64_t length, DType stored) {
  return stored != DType::f64 && (length > tiny_row(stored) || length % pack_width(stored) == 0);
}

/// The most packs that any row of the frame touches.
std::int64_t packs_in_a_row(const Operand& frame, std::int64_t length, const RowDims& dims) {
  const int width = pack_width(frame.dtype);
  return ceil_div(Leads::of(frame, width, dims).most + length, width);
}

RowPlan hold_strided(const Rows& rows, const Dim& axis, const Dim& next_row, int full_size,
                     DeviceTraits device) {
  return runs_along_columns(axis, next_row, full_size) ? hold_columns(rows, next_row.size)
                                                       : hold_elements(rows, device);
}

RowPlan forward_rows(const Forward& problem, DeviceTraits device) {
  const Offsets& strides = problem.axis.strides;
  const Rows rows{problem.x.dtype,
                  Direction::forward,
                  problem.mask.data != nullptr,
                  problem.biases[0].data != nullptr,
                  problem.axis.size,
                  iteration_count(problem.rows)};
  if (packs_rows(problem) && packs_mask(problem.mask, strides[Forward::kMask], rows.stored) &&
      packs_bias(problem.biases[0], strides[Forward::kBias]) &&
      packs_bias(problem.biases[1], strides[Forward::kSecondBias])) {
    const RowDims dims = row_dims(problem.rows);
    return hold_packs(rows, packs_in_a_row(problem.out, rows.length, dims),
                      !aligned_like(problem.out, problem.x, Forward::kX, dims), device);
  }
  return hold_strided(rows, problem.axis, problem.rows[0], Forward::kFullSize, device);
}

std::optional<SoftmaxPlan> plan_packed(const Backward& problem, const Rows& rows,
                                       DeviceTraits device) {
  const RowDims dims = row_dims(problem.kept, problem.summed);
  const Operand& frame = frame_of(problem);
  const std::int64_t packs = packs_in_a_row(frame, rows.length, dims);
  const bool shifted = !aligned_like(frame, problem.grad, Backward::kGrad, dims) ||
                       !aligned_like(frame, problem.y, Backward::kY, dims);
  const RowPlan plan = hold_packs(rows, packs, shifted, device);
  if (!rows.with_bias) return SoftmaxPlan{plan, short_walks(problem.kept, plan, {}, device)};

  // Larger teams fill the device with fewer partial sums.
  RowPlans choices{plan};
  while (choices.back().batch.packs > 1 && choices.back().teams.per_block() > 1)
    choices.push_back(hold_few_packs(rows, packs, choices.back().batch.packs - 1, device));
  return summing_walks(problem, choices, device);
}

/// On an H100, 2^26 bf16 in rows of 7 take 122 µs staged and 198 in teams; in rows of 33, 121 and
/// 150; but in rows of 8 or 28, teams win. Doubles leave most threads without a row sooner.
bool suits_staging(std::int64_t length, DType stored) {
  if (stored == DType::f64) return length < 20;
  return !suits_packs(length, stored) || (length < 48 && length % 4 != 0);
}

}  // namespace

bool stages_rows(const Forward& problem, DeviceTraits device) {
  return problem.mask.data == nullptr && problem.biases[0].data == nullptr &&
         suits_staging(problem.axis.size, problem.x.dtype) &&
         has_dense_rows(problem.axis, problem.rows, Forward::kFullSize, device);
}

bool stages_rows(const Backward& problem, DeviceTraits device) {
  return problem.mask.data == nullptr && problem.grad_bias.data == nullptr &&
         iteration_count(problem.summed) == 1 &&
         suits_staging(problem.axis.size, problem.y.dtype) &&
         has_dense_rows(problem.axis, problem.kept, Backward::kFullSize, device);
}

bool packs_mask(const Operand& mask, std::int64_t stride, DType stored) {
  const int bytes = itemsize(mask.dtype);
  return stride == 0 || (stride == 1 && (bytes == 1 || bytes == itemsize(stored)));
}

bool packs_bias(const Operand& bias, std::int64_t stride) { return is_dense(bias, stride); }

bool packs_rows(const Forward& problem) {
  const Offsets& strides = problem.axis.strides;
  return suits_packs(problem.axis.size, problem.x.dtype) && problem.rows.size() <= kPackedRowRank &&
         is_dense(problem.out, strides[Forward::kOut]) && is_dense(problem.x, strides[Forward::kX]);
}

bool packs_rows(const Backward& problem) {
  const Offsets& strides = problem.axis.strides;
  return suits_packs(problem.axis.size, problem.y.dtype) &&
         std::max(problem.kept.size(), problem.summed.size()) <= kPackedRowRank &&
         is_dense(problem.grad_x, strides[Backward::kGradX]) &&
         is_dense(problem.grad, strides[Backward::kGrad]) &&
         is_dense(problem.y, strides[Backward::kY]);
}

SoftmaxPlan plan_forward(const Forward& problem, DeviceTraits device) {
  const RowPlan rows = forward_rows(problem, device);
  return {rows, short_walks(problem.rows, rows,
                            {Forward::kBias, Forward::kSecondBias, Forward::kMask}, device)};
}

SoftmaxPlan plan_backward(const Backward& problem, DeviceTraits device) {
  const Rows rows{problem.y.dtype,
                  Direction::backward,
                  problem.mask.data != nullptr,
                  problem.grad_bias.data != nullptr,
                  problem.axis.size,
                  iteration_count(problem.kept) * iteration_count(problem.summed)};
  if (packs_rows(problem) &&
      packs_mask(problem.mask, problem.axis.strides[Backward::kMask], rows.stored)) {
    if (const auto plan = plan_packed(problem, rows, device)) return *plan;
  }
  const RowPlan plan =
      hold_strided(rows, problem.axis, problem.kept[0], Backward::kFullSize, device);
  if (!rows.with_bias) return {plan, short_walks(problem.kept, plan, {}, device)};
  // This always succeeds: single elements have no alignment, and one split needs no scratch.
  return summing_walks(problem, {plan}, device).value();
}

}  // namespace warpfuse::cuda
