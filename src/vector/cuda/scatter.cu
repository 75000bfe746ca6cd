// A thread to each entry or group of each series.
#include "core/dispatch.hpp"
#include "core/scratch.hpp"
#include "cuda/launch.cuh"
#include "cuda/sort.hpp"
#include "vector/scatter.hpp"

namespace warpfuse::cuda {
namespace {

using vector::Entries;
using vector::Scatter;

struct WriteParams {
  vector::EntryWriter write;
  std::int64_t count;
};

__launch_bounds__(kBlock)
__global__ void write_entries(const __grid_constant__ WriteParams p) {
  await_predecessor();
  if (global_thread() < p.count) p.write(global_thread());
}

template <class Adder>
struct AddParams {
  Adder adder;
  std::int64_t count;
  Indexer<> positions;
};

template <class Adder>
__launch_bounds__(kBlock)
__global__ void add_segment(const __grid_constant__ AddParams<Adder> p) {
  const Offsets at = p.positions(global_thread());
  await_predecessor();
  if (global_thread() >= p.count) return;
  const auto segment = p.adder.segment_at(at);
  if (!segment.empty()) p.adder.add(segment, at);
}

}  // namespace

template <>
void solve(const Context& context, const Scatter& problem) {
  const Launcher launch(context);
  const std::int64_t count = iteration_count(problem.entries);
  const vector::ScatterScratch scratch(context, problem);
  check(cudaMemsetAsync(problem.out.data, 0, problem.out_bytes(), stream_of(context)),
        "clear a result");
  if (count == 0) return;

  Entries entries = scratch.entries(0);
  launch(write_entries, {ceil_div(count, kBlock)}, WriteParams{{problem, entries}, count});
  if (problem.needs_sort()) {
    const Entries spare = scratch.entries(1);
    const auto [keys, steps] = sorted_by_key(context, KeyedValues{entries.keys, entries.steps},
                                             {spare.keys, spare.steps}, count, problem.key_bits());
    entries = {keys, steps};
  }
  vector::add_segments(
      problem, entries, scratch.totals(), [&]<class Adder>(const Adder& adder, const Loop& loop) {
        const AddParams<Adder> params{adder, iteration_count(loop), Indexer<>(loop)};
        launch(add_segment<Adder>, {ceil_div(params.count, kBlock)}, params);
      });
}

}  // namespace warpfuse::cuda
