// A thread to each entry or group of each series, and CUB's radix sort, which is stable.
#include <cub/device/device_radix_sort.cuh>

#include "core/dispatch.hpp"
#include "core/scratch.hpp"
#include "cuda/launch.cuh"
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

/// Returns whichever of the two copies the sort ends in.
Entries sorted_by_key(const Context& context, Entries from, Entries to, std::int64_t count,
                      int key_bits) {
  cub::DoubleBuffer<std::uint64_t> keys(from.keys, to.keys);
  cub::DoubleBuffer<std::int64_t> steps(from.steps, to.steps);
  std::size_t bytes = 0;
  const auto sort = [&](void* scratch) {
    check(cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, steps, count, 0, key_bits,
                                          static_cast<cudaStream_t>(context.stream)),
          "sort indices");
  };
  sort(nullptr);  // only sets `bytes`
  const Scratch scratch(context, static_cast<std::int64_t>(bytes));
  sort(scratch.as());
  return {keys.Current(), steps.Current()};
}

}  // namespace

template <>
void solve(const Context& context, const Scatter& problem) {
  const Launcher launch(context);
  const std::int64_t count = iteration_count(problem.entries);
  const vector::ScatterScratch scratch(context, problem);
  check(cudaMemsetAsync(problem.out.data, 0, problem.out_bytes(),
                        static_cast<cudaStream_t>(context.stream)),
        "clear a result");
  if (count == 0) return;

  Entries entries = scratch.entries(0);
  launch(write_entries, {ceil_div(count, kBlock)}, WriteParams{{problem, entries}, count});
  if (problem.needs_sort())
    entries = sorted_by_key(context, entries, scratch.entries(1), count, problem.key_bits());
  vector::add_segments(
      problem, entries, scratch.totals(), [&]<class Adder>(const Adder& adder, const Loop& loop) {
        const AddParams<Adder> params{adder, iteration_count(loop), Indexer<>(loop)};
        launch(add_segment<Adder>, {ceil_div(params.count, kBlock)}, params);
      });
}

}  // namespace warpfuse::cuda
