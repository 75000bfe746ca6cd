// The scans for rows of a few elements, in which one thread adds up a whole row.
#pragma once

#include "core/accumulator.hpp"
#include "cuda/access.cuh"
#include "cuda/staged_rows.cuh"
#include "cuda/thread_batches.cuh"
#include "vector/cuda/plan.hpp"

namespace warpfuse::cuda {

struct ShortScanParams {
  Operand x;
  Operand out;
  Dim axis;
  ThreadBatches<> rows;
};

/// A thread takes a batch of neighbouring rows, step by step.
template <class T>
__launch_bounds__(kBlock, 4)
__global__ void scan_short_rows(const __grid_constant__ ShortScanParams p) {
  using enum vector::Scan::Slot;
  constexpr Batch kRows = short_row_batch(kDTypeOf<T>);
  auto [at, share] = p.rows.mine(kRows);
  await_predecessor();

  Accumulator<T> carries[kRows.size()] = {};
#pragma unroll 1
  for (int step = 0; step < p.axis.size; ++step, at = advanced(at, p.axis.strides)) {
    T values[kRows.size()];
    Strided::read({p.x, at[kX], p.rows.strides()[kX], share}, values, T{});
#pragma unroll
    for (int i = 0; i < kRows.size(); ++i) {
      carries[i].add(values[i]);
      values[i] = convert<T>(carries[i].value());
    }
    Strided::write({p.out, at[kOut], p.rows.strides()[kOut], share}, values);
  }
}

template <class T>
void launch_short_scan(const Launcher& launch, const vector::Scan& problem) {
  const ShortScanParams params{
      problem.x, problem.out, problem.axis, {problem.rows, short_row_batch(problem.compute)}};
  launch(scan_short_rows<T>, params.rows.grid(), params);
}

struct DenseScanParams {
  Operand x;
  Operand out;
  DenseRows rows;
};

template <class T, class In, class Out>
__launch_bounds__(kBlock, 4)
__global__ void scan_dense_rows(const __grid_constant__ DenseScanParams p) {
  using Staged = StagedRows<T, In::kWidth>;
  const Staged staged(p.rows);
  await_predecessor();

  T values[Staged::kSize];
  In::read(staged.batch_of(p.x), values, T{});
  staged.by_rows(values, [](const Staged::Row& row) {
    Accumulator<T> carry{};
    row.each([&](T& value) {
      carry.add(value);
      value = convert<T>(carry.value());
    });
  });
  Out::write(staged.batch_of(p.out), values);
}

template <class T, class In, class Out>
void launch_dense_scan(const Launcher& launch, const vector::Scan& problem) {
  const DenseRows rows(problem.rows[0].size, problem.axis.size,
                       staged_batch(In::kWidth, problem.compute));
  launch(scan_dense_rows<T, In, Out>, {rows.blocks()},
         DenseScanParams{problem.x, problem.out, rows});
}

}  // namespace warpfuse::cuda
