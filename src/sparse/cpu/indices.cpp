// The problems that make one array of indices from another.
#include <numeric>

#include "core/dispatch.hpp"
#include "sparse/cpu/places.hpp"

namespace warpfuse::cpu {

using namespace sparse;

template <>
void solve(const Context& /*context*/, const Expansion& problem) {
  Entries entries = problem.entries;
  entries.columns = {};
  for_each_part(entries.count, kTaskSteps, [&](std::int64_t begin, std::int64_t end) {
    for (Places places(entries, begin, end); places.next();) {
      std::replace(places.rows.begin(), places.rows.begin() + places.count, entries.row_count,
                   std::int64_t{0});
      write_indices(places.rows.data(), places.count, problem.out, places.first);
    }
  });
}

template <>
void solve(const Context& /*context*/, const Narrowing& problem) {
  for_each_part(problem.count, 4 * kTaskSteps, [&](std::int64_t begin, std::int64_t end) {
    std::array<std::int64_t, Places::kBlock> block;
    for (std::int64_t first = begin; first < end; first += Places::kBlock) {
      const std::int64_t count = std::min(Places::kBlock, end - first);
      read_indices(problem.from, first, count, block.data());
      write_indices(block.data(), count, problem.to, first);
    }
  });
}

template <>
void solve(const Context& /*context*/, const Cutting& problem) {
  constexpr std::int64_t kSearchSteps = 64;
  for_each_job(cut_count(problem.row_count, problem.entry_count, problem.step), kSearchSteps,
               [&](std::int64_t i) {
                 problem.out[i] = find_cut(problem.starts, problem.row_count, problem.entry_count,
                                           i * problem.step);
               });
}

template <>
void solve(const Context& /*context*/, const Listing& problem) {
  const auto for_each_row = [&](const auto& visit) {
    for (std::int64_t row = 0; row < problem.row_count; ++row) {
      const ListedRow listed(problem.starts, row, problem.entry_count);
      visit(listed, problem.out->ends[Roster::grade_of(listed)]);
    }
  };
  // Each grade's end is first its count, and then its next free place.
  Roster& roster = *problem.out = {};
  for_each_row([](const ListedRow& /*row*/, std::uint32_t& count) { ++count; });
  std::exclusive_scan(std::begin(roster.ends), std::end(roster.ends), std::begin(roster.ends), 0U);
  for_each_row([&](const ListedRow& row, std::uint32_t& next) { roster.rows()[next++] = row; });
}

template <>
std::size_t scratch_needed(const Expansion& /*problem*/) {
  return 0;
}

template <>
std::size_t scratch_needed(const Narrowing& /*problem*/) {
  return 0;
}

template <>
std::size_t scratch_needed(const Cutting& /*problem*/) {
  return 0;
}

template <>
std::size_t scratch_needed(const Listing& /*problem*/) {
  return 0;
}

}  // namespace warpfuse::cpu
