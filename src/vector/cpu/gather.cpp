#include <algorithm>
#include <cstring>

#include "core/element_access.hpp"
#include "cpu/parallel.hpp"
#include "cpu/runs.hpp"
#include "vector/backends.hpp"

namespace warpfuse::cpu {
namespace {

using vector::Gather;
using enum Gather::Slot;

/// A gathered element may cost a whole cache line, so tasks are short.
constexpr std::int64_t kTask = 8192;

template <class Bits, class Index, class SourceOffset>
void gather(const Gather& problem, SourceOffset source_offset) {
  const Runs runs(problem.loop);
  parallel_for(ceil_div(runs.positions(), kTask), [&](std::int64_t task) {
    runs.for_each(task * kTask, (task + 1) * kTask, kTask, [&](const Offsets& at, int count) {
      // Copies, which the compiler can keep in registers across the stores.
      const Offsets strides = runs.strides();
      const SignFlip flip = problem.flip;
      const SourceOffset offset_of = source_offset;
      const std::int64_t extent = iteration_count(problem.source);
      const Index* indices = problem.indices.as<Index>() + at[kIndices];
      const Bits* x = static_cast<const Bits*>(problem.x) + at[kX];
      Bits* out = static_cast<Bits*>(problem.out) + at[kOut];

      // The indices were checked, but another thread may be changing them: stay inside x anyway.
      const auto source = [&](int i) {
        const std::int64_t index = indices[i * strides[kIndices]];
        const auto position = static_cast<std::uint64_t>(index < 0 ? index + extent : index);
        return x + i * strides[kX] +
               offset_of(static_cast<std::int64_t>(std::min<std::uint64_t>(position, extent - 1)));
      };
      if (strides[kIndices] == 0 && strides[kX] == 1 && strides[kOut] == 1 && !flip.any()) {
        std::memcpy(static_cast<void*>(out), static_cast<const void*>(source(0)),
                    count * sizeof(Bits));
      } else {
        for (int i = 0; i < count; ++i) store(out + i * strides[kOut], flip(load(source(i))));
      }
    });
  });
}

template <class Bits, class Index>
void gather(const Gather& problem) {
  if (problem.source.size() == 1) {
    const std::int64_t stride = problem.source[0].strides[kX];
    gather<Bits, Index>(problem, [stride](std::int64_t position) { return position * stride; });
  } else {
    const Indexer<> source(problem.source);
    gather<Bits, Index>(problem, [&source](std::int64_t position) { return source(position)[kX]; });
  }
}

}  // namespace

void solve(const Context& /*context*/, const Gather& problem) {
  visit_bits(problem.element_bytes, [&]<class Bits>(Tag<Bits>) {
    if (problem.indices.dtype == DType::i32) return gather<Bits, std::int32_t>(problem);
    gather<Bits, std::int64_t>(problem);
  });
}

}  // namespace warpfuse::cpu
