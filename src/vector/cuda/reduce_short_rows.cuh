// The reduction kernel for rows of a few elements, where finding a row and storing its result would
// cost more than reading it. A thread shares those costs over a batch of neighbouring rows.
#pragma once

#include "cuda/thread_batches.cuh"
#include "vector/cuda/reducer.cuh"

namespace warpfuse::cuda {

struct ShortReduceParams {
  Operand inputs[Reduction::kInputs];
  vector::ReductionResults results;
  Dim reduced;
  ThreadBatches<> rows;
};

template <class Reducer>
__launch_bounds__(kBlock, 5 - Reducer::kInputs)
__global__ void reduce_short_rows(const __grid_constant__ ShortReduceParams p) {
  using State = typename Reducer::State;
  constexpr Batch kRows = short_row_batch(kDTypeOf<typename Reducer::Value>);
  const auto [first_row, share] = p.rows.mine(kRows);
  const Offsets& strides = p.rows.strides();
  await_predecessor();

  State states[kRows.size()];
#pragma unroll
  for (int i = 0; i < kRows.size(); ++i) states[i] = vector::initial_state<State>();
  Offsets at = first_row;
  at[Reduction::kIndex] = 0;
#pragma unroll 1
  for (int step = 0; step < p.reduced.size; ++step, at = advanced(at, p.reduced.strides)) {
    Reducer::across(states, {p.inputs, at, strides, share});
  }

  const auto write = [&, &first_row = first_row, &share = share](const Operand& result, int slot,
                                                                 auto field_of) {
    decltype(field_of(states[0])) fields[kRows.size()];
#pragma unroll
    for (int i = 0; i < kRows.size(); ++i) fields[i] = field_of(states[i]);
    Strided::write({result, first_row[slot], strides[slot], share}, fields);
  };
  write(p.results.value, Reduction::kValue, [](const State& state) { return state.value(); });
  if constexpr (vector::kHasIndex<State>) {
    if (p.results.index.data == nullptr) return;
    write(p.results.index, Reduction::kIndex, [](const State& state) { return state.index; });
  }
}

template <class Reducer>
void launch_short_rows(const Launcher& launch, const Reduction& problem) {
  const ShortReduceParams params{{problem.x, problem.y, problem.w},
                                 {problem.value, problem.index},
                                 problem.reduced[0],
                                 {problem.kept, short_row_batch(problem.compute)}};
  launch(reduce_short_rows<Reducer>, params.rows.grid(), params);
}

}  // namespace warpfuse::cuda
