#include "vector/scatter.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <utility>

#include "core/dispatch.hpp"
#include "cpu/parallel.hpp"
#include "cpu/runs.hpp"

namespace warpfuse::cpu {
namespace {

using vector::Entries;
using vector::Scatter;

constexpr std::int64_t kTask = 8192;
constexpr int kDigitBits = 11;

void clear(void* memory, std::int64_t bytes) {
  parallel_ranges(bytes, kTaskBytes, [&](std::int64_t begin, std::int64_t end) {
    std::memset(static_cast<char*>(memory) + begin, 0, end - begin);
  });
}

/// A radix sort, from the lowest digit up. Returns whichever of the two copies it ends in.
Entries sorted_by_key(Entries from, Entries to, std::int64_t count, int key_bits) {
  for (int shift = 0; shift < key_bits; shift += kDigitBits, std::swap(from, to)) {
    std::array<std::int64_t, 1 << kDigitBits> places{};
    const auto digit = [&](std::int64_t i) { return (from.keys[i] >> shift) % places.size(); };
    for (std::int64_t i = 0; i < count; ++i) ++places[digit(i)];
    std::exclusive_scan(places.begin(), places.end(), places.begin(), std::int64_t{0});
    for (std::int64_t i = 0; i < count; ++i) {
      const std::int64_t place = places[digit(i)]++;
      to.keys[place] = from.keys[i];
      to.steps[place] = from.steps[i];
    }
  }
  return from;
}

template <class Adder>
void add_all(const Adder& adder, const Loop& loop) {
  const Runs runs(loop);
  const Offsets& strides = runs.strides();
  const bool shares_segment = strides[Scatter::kRow] == 0 && strides[Scatter::kStep] == 0;
  parallel_ranges(runs.positions(), kTask, [&](std::int64_t begin, std::int64_t end) {
    runs.for_each(begin, end, kTask, [&](Offsets at, std::int64_t count) {
      auto segment = adder.segment_at(at);
      for (std::int64_t i = 0; i < count; ++i, at = advanced(at, strides)) {
        if (!shares_segment) segment = adder.segment_at(at);
        if (!segment.empty()) adder.add(segment, at);
      }
    });
  });
}

}  // namespace

template <>
void solve(const Context& context, const Scatter& problem) {
  const std::int64_t count = iteration_count(problem.entries);
  const vector::ScatterScratch scratch(context, problem);
  clear(problem.out.data, problem.out_bytes());
  if (count == 0) return;

  Entries entries = scratch.entries(0);
  const vector::EntryWriter write(problem, entries);
  parallel_ranges(count, kTask, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) write(i);
  });
  if (problem.needs_sort())
    entries = sorted_by_key(entries, scratch.entries(1), count, problem.key_bits());
  vector::add_segments(problem, entries, scratch.totals(),
                       [](const auto& adder, const Loop& loop) { add_all(adder, loop); });
}

}  // namespace warpfuse::cpu
