// Picks a sparse matrix's entries from a dense one.
#include "core/dispatch.hpp"
#include "core/element_access.hpp"
#include "core/indexer.hpp"
#include "core/raw_element.hpp"
#include "sparse/cpu/pair.hpp"
#include "sparse/cpu/places.hpp"

namespace warpfuse::cpu::sparse {
namespace {

template <class Bits>
void pick(const Pair pair, std::int64_t begin, std::int64_t end) {
  const SignFlip flip(pair.dense, pair.values);
  for_each_place(
      pair.entries, begin, end, [&](std::int64_t entry, std::int64_t row, std::int64_t column) {
        const bool held = entry < pair.kept && pair.entries.holds(row, column);
        store(pair.values.as<Bits>() + entry * pair.values.row_stride,
              held ? flip(load(pair.dense.as<Bits>() + pair.offset(row, column))) : Bits{});
      });
}

}  // namespace
}  // namespace warpfuse::cpu::sparse

namespace warpfuse::cpu {

template <>
void solve(const Context& /*context*/, const sparse::Picking& problem) {
  using namespace sparse;
  const Indexer<> batch(problem.batch);
  const Parts parts(problem.entries.count, kTaskSteps);
  for_each_job(iteration_count(problem.batch) * parts.count(), parts.end(0), [&](std::int64_t job) {
    const Pair pair(problem, batch(job / parts.count()));
    const std::int64_t part = job % parts.count();
    visit_bits(itemsize(problem.dense.dtype), [&]<class Bits>(Tag<Bits>) {
      pick<Bits>(pair, parts.begin(part), parts.end(part));
    });
  });
}

template <>
std::size_t scratch_needed(const sparse::Picking& /*problem*/) {
  return 0;
}

}  // namespace warpfuse::cpu
