#include <cub/device/device_radix_sort.cuh>

#include "cuda/sort.hpp"
#include "cuda/status.cuh"

namespace warpfuse::cuda {

template <class Key, class Value>
KeyedValues<Key, Value> sorted_by_key(const Context& context, KeyedValues<Key, Value> from,
                                      KeyedValues<Key, Value> spare, std::int64_t count,
                                      int key_bits) {
  cub::DoubleBuffer<Key> keys(from.keys, spare.keys);
  cub::DoubleBuffer<Value> values(from.values, spare.values);
  std::size_t bytes = 0;
  const auto sort = [&](void* scratch) {
    check(cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, values, static_cast<Value>(count),
                                          0, key_bits, stream_of(context)),
          "sort indices");
  };
  sort(nullptr);  // only sets `bytes`
  const Scratch scratch(context, static_cast<std::int64_t>(bytes));
  sort(scratch.as());
  return {keys.Current(), values.Current()};
}

using Keyed32 = KeyedValues<std::uint32_t, std::int32_t>;
using Keyed64 = KeyedValues<std::uint64_t, std::int64_t>;
template Keyed32 sorted_by_key(const Context&, Keyed32, Keyed32, std::int64_t, int);
template Keyed64 sorted_by_key(const Context&, Keyed64, Keyed64, std::int64_t, int);

}  // namespace warpfuse::cuda
