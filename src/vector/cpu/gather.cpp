#include <algorithm>
#include <cstring>

#include "core/dispatch.hpp"
#include "core/element_access.hpp"
#include "cpu/parallel.hpp"
#include "cpu/runs.hpp"
#include "vector/problems.hpp"

namespace warpfuse::cpu {
namespace {

using vector::Gather;
using enum Gather::Slot;

/// A gathered element may cost a whole cache line, so tasks are short.
constexpr std::int64_t kTask = 8192;

/// The indices were checked, but another thread may be changing them: stay inside x anyway.
std::int64_t position_of(std::int64_t index, std::int64_t extent) {
  const auto position = static_cast<std::uint64_t>(index < 0 ? index + extent : index);
  return static_cast<std::int64_t>(std::min<std::uint64_t>(position, extent - 1));
}

template <class Bits, class Index>
class Gatherer {
 public:
  explicit Gatherer(const Gather& problem)
      : problem_(problem), runs_(problem.loop), source_(problem.source) {}

  void run() const {
    parallel_ranges(runs_.positions(), kTask, [&](std::int64_t begin, std::int64_t end) {
      runs_.for_each(begin, end, kTask,
                     [&](const Offsets& at, std::int64_t count) { gather_run(at, count); });
    });
  }

 private:
  void gather_run(const Offsets& at, std::int64_t count) const {
    const Offsets strides = runs_.strides();
    const std::int64_t extent = iteration_count(problem_.source);
    const Index* indices = problem_.indices.as<Index>() + at[kIndices];
    const Bits* x = static_cast<const Bits*>(problem_.x) + at[kX];
    Bits* out = static_cast<Bits*>(problem_.out) + at[kOut];
    const auto source = [&](std::int64_t i) {
      return x + i * strides[kX] + source_(position_of(indices[i * strides[kIndices]], extent))[kX];
    };

    const bool plain = !problem_.flip.any() && strides[kOut] == 1;
    if (plain && strides[kIndices] == 0 && strides[kX] == 1) {  // one index names a whole row
      std::memcpy(static_cast<void*>(out), static_cast<const void*>(source(0)),
                  count * sizeof(Bits));
    } else if (plain && strides[kIndices] == 1 && strides[kX] == 0 && problem_.source.size() == 1) {
      const std::int64_t stride = problem_.source[0].strides[kX];
#pragma GCC unroll 4
      for (std::int64_t i = 0; i < count; ++i)
        store(out + i, load(x + position_of(indices[i], extent) * stride));
    } else {
      for (std::int64_t i = 0; i < count; ++i)
        store(out + i * strides[kOut], problem_.flip(load(source(i))));
    }
  }

  const Gather& problem_;
  Runs runs_;
  Indexer<> source_;
};

}  // namespace

template <>
void solve(const Context& /*context*/, const Gather& problem) {
  visit_bits(problem.element_bytes, [&]<class Bits>(Tag<Bits>) {
    if (problem.indices.dtype == DType::i32) return Gatherer<Bits, std::int32_t>(problem).run();
    Gatherer<Bits, std::int64_t>(problem).run();
  });
}

}  // namespace warpfuse::cpu
