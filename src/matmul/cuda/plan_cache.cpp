// Planning takes longer than launching, and programs repeat their shapes.
#include <algorithm>
#include <bit>
#include <vector>

#include "matmul/cuda/plan.hpp"

namespace warpfuse::matmul_family {
namespace {

constexpr unsigned kSlotsLog2 = 8;

/// All that a plan depends on.
using Key = InlineVector<std::int64_t, 4 * (kMaxRank + 3)>;

Key key_of(const Product& product, bool hopper) {
  Key key{static_cast<std::int64_t>(product.dtype()), product.batch.size(),
          4 * static_cast<int>(product.precision) + 2 * int{product.reads_out()} + int{hopper}};
  for (const Operand* operand : {&product.out, &product.a, &product.b}) {
    const auto address = reinterpret_cast<std::intptr_t>(operand->data);
    key.push_back(2 * (address % cuda::kPackBytes) + int{operand->conjugate});
  }
  const auto add = [&](const Dim& dim) {
    key.push_back(dim.size);
    for (const auto slot : {kOut, kA, kB}) key.push_back(dim.strides[slot]);
  };
  for (const Dim* dim : {&product.rows, &product.columns, &product.depth}) add(*dim);
  std::ranges::for_each(product.batch, add);
  std::ranges::for_each(product.summed, add);
  return key;
}

std::size_t slot_of(const Key& key) {
  constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  std::uint64_t hash = 0;
  for (const std::int64_t word : key) hash = (std::rotl(hash, 23) ^ word) * kGoldenRatio;
  return hash >> (64 - kSlotsLog2);
}

}  // namespace

Plan remembered_plan(const Product& product, bool hopper) {
  struct Entry {
    std::vector<std::int64_t> key;
    Plan plan;
  };
  thread_local std::vector<Entry> entries(1U << kSlotsLog2);
  const Key key = key_of(product, hopper);
  Entry& entry = entries[slot_of(key)];
  if (!std::ranges::equal(entry.key, key)) {
    entry = {{key.begin(), key.end()}, best_plan(product, hopper)};
  }
  return entry.plan;
}

}  // namespace warpfuse::matmul_family
