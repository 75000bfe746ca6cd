#pragma once

#include <utility>

#include "core/scratch.hpp"
#include "cuda/sort.hpp"
#include "sparse/cuda/scratch.hpp"

namespace warpfuse::sparse_family {

/// Scratch in which a kernel writes keys and positions, and another reads them sorted.
class Sorter {
 public:
  Sorter(const Context& context, const SortScratch& sizes)
      : context_(context), sizes_(sizes), scratch_(context, sizes.bytes()) {}

  [[nodiscard]] Indices keys() const { return array(current_); }
  [[nodiscard]] Indices positions() const { return array(current_ + 1); }
  [[nodiscard]] Indices extra() const { return array(4); }

  void sort() {
    if (sizes_.narrow()) {
      sort_as<std::uint32_t, std::int32_t>();
    } else {
      sort_as<std::uint64_t, std::int64_t>();
    }
  }

 private:
  [[nodiscard]] Indices array(int number) const {
    return Indices{scratch_.as(), 1, sizes_.narrow() ? 4 : 8}.advanced(number * sizes_.count);
  }

  template <class Key, class Position>
  void sort_as() {
    const auto pairs = [&](int first) {
      return cuda::KeyedValues<Key, Position>{array(first).as<Key>(),
                                              array(first + 1).as<Position>()};
    };
    const auto sorted =
        cuda::sorted_by_key(context_, pairs(0), pairs(2), sizes_.count, sizes_.key_bits());
    current_ = sorted.keys == pairs(0).keys ? 0 : 2;
  }

  const Context& context_;
  SortScratch sizes_;
  Scratch scratch_;
  int current_ = 0;
};

}  // namespace warpfuse::sparse_family
