#include "softmax/cuda/plan.hpp"

#include <algorithm>
#include <numeric>

#include "softmax/cuda/row_operand.hpp"
#include "softmax/cuda/walks.hpp"

#ifndef TUNED
#define TUNED(name, value) (value)
#endif
namespace warpfuse::cuda {
namespace {

using softmax_family::Backward;
using softmax_family::Forward;

/// Threads on each multiprocessor below which a job is spread thinner, to shorten each one's work.
constexpr int kBusyThreads = 512;


/// The rows to share out.
struct Rows {
  DType stored;
  Direction direction;
  bool with_bias;
  std::int64_t length;
  std::int64_t count;
};

bool is_dense(const Operand& operand, std::int64_t stride) {
  return operand.data == nullptr || (stride == 1 && !operand.negated);
}

/// The most packs that any row of the frame touches.
std::int64_t packs_in_a_row(const Operand& frame, std::int64_t length, const RowDims& dims) {
  const int width = pack_width(frame.dtype);
  std::int64_t grain = width;
  for (const Dim& dim : dims) grain = std::gcd(grain, dim.strides[0]);
  return ceil_div(width - grain + lead_of(frame, width) % grain + length, width);
}

/// The smallest batch that has a kernel and holds `packs`.
Batch batch_for(const Rows& rows, int width, std::int64_t packs) {
  Batch batch{width, static_cast<int>(packs)};
  while (!has_kernel(rows.direction, rows.stored, batch)) ++batch.packs;
  return batch;
}

Batch largest_batch(const Rows& rows, int width) {
  Batch batch{width, kMostHeld};
  while (!has_kernel(rows.direction, rows.stored, batch)) --batch.packs;
  return batch;
}

/// A team of neighbouring threads for a row of `packs` packs, each thread holding at most `most`.
RowPlan along_rows(const Rows& rows, std::int64_t packs, Batch most, DeviceTraits device) {
  // A team's accesses should fill 32-byte sectors.
  const int least_lanes_log2 = most.width > 1 ? std::min(ceil_log2(packs), 1) : std::clamp(ceil_log2(packs) - 3, 0, ceil_log2(32 / itemsize(rows.stored)));
  int lanes_log2 = std::clamp(ceil_log2(ceil_div(packs, most.packs)), least_lanes_log2, kBlockLog2);
  const std::int64_t busy = std::int64_t{device.multiprocessors} * kBusyThreads;
  while (lanes_log2 < std::min(kBlockLog2, ceil_log2(packs) - 1) && rows.count << lanes_log2 < busy / 2)
    ++lanes_log2;
  lanes_log2 = most.width > 1 && most.packs > kFewPacks ? kBlockLog2 : TUNED(lanes, lanes_log2);

  std::int64_t pieces = ceil_div(packs, most.packs << lanes_log2);
  const int largest = std::min(device.largest_cluster, kPortableCluster);
  while (pieces > 1 && pieces < largest && rows.count * pieces * kBlock < busy / 2) ++pieces;
  const Batch batch = batch_for(rows, most.width, ceil_div(packs, pieces << lanes_log2));
  pieces = ceil_div(packs, batch.packs << lanes_log2);
  return {.batch = batch,
          .teams = {lanes_log2, 0},
          .pieces = pieces,
          .cluster = pieces > 1 && pieces <= TUNED(cluster, device.largest_cluster)};
}

/// Neighbouring threads take neighbouring rows, of which `side_by_side` lie together.
RowPlan along_columns(const Rows& rows, std::int64_t side_by_side) {
  const int most = TUNED(most, largest_batch(rows, 1).packs);
  const int lanes_to_hold_log2 = ceil_log2(ceil_div(rows.length, most));
  // A sector of each line will do if that lets a block hold whole rows. Otherwise take two.
  const auto lanes_log2_beside = [&](int bytes) {
    const std::int64_t teams = std::max(bytes / itemsize(rows.stored), bytes / 4);
    return kBlockLog2 - ceil_log2(std::min(teams, side_by_side));
  };
  const int lanes_log2 = TUNED(lanes, lanes_to_hold_log2 <= lanes_log2_beside(32) || rows.length <= 256
                             ? lanes_to_hold_log2
                             : lanes_log2_beside(64));
  const std::int64_t pieces = ceil_div(rows.length, most << lanes_log2);
  const Batch batch = batch_for(rows, 1, ceil_div(rows.length, pieces << lanes_log2));
  return {.batch = batch,
          .teams = {lanes_log2, lanes_log2 == 0 ? 0 : kBlockLog2 - lanes_log2},
          .pieces = ceil_div(rows.length, batch.packs << lanes_log2)};
}

RowPlan strided_rows(const Rows& rows, const Dim& axis, const Dim& next_row, int full_size,
                     DeviceTraits device) {
  return softmax_family::along_columns(axis, next_row, full_size)
             ? along_columns(rows, next_row.size)
             : along_rows(rows, rows.length, {1, TUNED(most, largest_batch(rows, 1).packs)}, device);
}

/// `shifted`: some full-size input is aligned otherwise than the frame.
RowPlan packed_rows(const Rows& rows, std::int64_t packs, bool shifted, DeviceTraits device) {
  const int width = pack_width(rows.stored);
  const bool many = packs > kFewPacks * kBlock && !rows.with_bias && !shifted;
  return along_rows(rows, packs, {width, TUNED(most, many ? largest_batch(rows, width).packs : kFewPacks)}, device);
}

RowPlan forward_rows(const Forward& problem, DeviceTraits device) {
  const Offsets& strides = problem.axis.strides;
  const Rows rows{problem.x.dtype, Direction::forward, problem.biases[0].data != nullptr,
                  problem.axis.size, iteration_count(problem.rows)};
  if (packs_rows(problem) && packs_mask(problem.mask, strides[Forward::kMask], rows.stored) &&
      packs_bias(problem.biases[0], strides[Forward::kBias]) &&
      packs_bias(problem.biases[1], strides[Forward::kSecondBias])) {
    const RowDims dims = row_dims(problem.rows);
    return packed_rows(rows, packs_in_a_row(problem.out, rows.length, dims),
                       !aligned_like(problem.out, problem.x, Forward::kX, dims), device);
  }
  return strided_rows(rows, problem.axis, problem.rows[0], Forward::kFullSize, device);
}

}  // namespace

bool packs_mask(const Operand& mask, std::int64_t stride, DType stored) {
  const int bytes = itemsize(mask.dtype);
  return stride == 0 || (stride == 1 && (bytes == 1 || bytes == itemsize(stored)));
}

bool packs_bias(const Operand& bias, std::int64_t stride) { return is_dense(bias, stride); }

bool packs_rows(const Forward& problem) {
  const Offsets& strides = problem.axis.strides;
  return TUNED(packed, 1) && problem.x.dtype != DType::f64 && problem.axis.size >= pack_width(problem.x.dtype) && problem.rows.size() <= kPackedRowRank &&
         is_dense(problem.out, strides[Forward::kOut]) && is_dense(problem.x, strides[Forward::kX]);
}

bool packs_rows(const Backward& problem) {
  const Offsets& strides = problem.axis.strides;
  return TUNED(packed, 1) && problem.y.dtype != DType::f64 && problem.axis.size >= pack_width(problem.y.dtype) &&
         std::max(problem.kept.size(), problem.summed.size()) <= kPackedRowRank &&
         is_dense(problem.grad_x, strides[Backward::kGradX]) &&
         is_dense(problem.grad, strides[Backward::kGrad]) && is_dense(problem.y, strides[Backward::kY]);
}

SoftmaxPlan plan_forward(const Forward& problem, DeviceTraits device) {
  const RowPlan rows = forward_rows(problem, device);
  return {rows, short_walks(problem.rows, rows, {Forward::kBias, Forward::kSecondBias}, device)};
}

SoftmaxPlan plan_backward(const Backward& problem, DeviceTraits device) {
  const Rows rows{problem.y.dtype, Direction::backward, problem.grad_bias.data != nullptr,
                  problem.axis.size, iteration_count(problem.kept) * iteration_count(problem.summed)};
  const auto with_walks = [&](const RowPlan& plan) -> std::optional<SoftmaxPlan> {
    if (rows.with_bias) return summing_walks(problem, plan, device);
    return SoftmaxPlan{plan, short_walks(problem.kept, plan, {}, device)};
  };
  if (packs_rows(problem) &&
      packs_mask(problem.mask, problem.axis.strides[Backward::kMask], rows.stored)) {
    const RowDims dims = row_dims(problem.kept, problem.summed);
    const Operand& frame = frame_of(problem);
    const bool aligned = aligned_like(frame, problem.grad, Backward::kGrad, dims) &&
                         aligned_like(frame, problem.y, Backward::kY, dims);
    const RowPlan packed = packed_rows(rows, packs_in_a_row(frame, rows.length, dims), !aligned, device);
    if (const auto plan = with_walks(packed)) return *plan;
  }
  // This always succeeds: single elements have no alignment, and one split needs no scratch.
  return with_walks(strided_rows(rows, problem.axis, problem.kept[0], Backward::kFullSize, device)).value();
}

}  // namespace warpfuse::cuda
