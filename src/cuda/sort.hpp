// CUB's radix sort, which is stable.
#pragma once

#include <cstdint>

#include "core/scratch.hpp"

namespace warpfuse::cuda {

template <class Key, class Value>
struct KeyedValues {
  Key* keys;
  Value* values;
};

/// Moves the pairs to and fro, and returns whichever of the two copies they end in. It is compiled
/// for uint32 with int32, and for uint64 with int64.
template <class Key, class Value>
KeyedValues<Key, Value> sorted_by_key(const Context& context, KeyedValues<Key, Value> from,
                                      KeyedValues<Key, Value> spare, std::int64_t count,
                                      int key_bits);

/// A bound on what that takes from a Workspace.
constexpr std::size_t sort_scratch(std::int64_t count) {
  return workspace_bytes(2 * count + (64 << 10));
}

}  // namespace warpfuse::cuda
