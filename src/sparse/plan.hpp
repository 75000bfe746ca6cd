#pragma once

#include <cstddef>

#include "sparse/plan_layout.hpp"
#include "sparse/problems.hpp"

namespace warpfuse::sparse_family {

/// A pattern's plan in some memory, which is null while a call is only described.
class Plan {
 public:
  Plan(const Entries& entries, const PlanLayout& layout, void* memory)
      : entries_(entries), layout_(layout), memory_(static_cast<char*>(memory)) {}

  void build(const Context& context) const;
  /// Zeroes the bytes between sections, so that equal patterns have equal plans. Before `build`.
  void clear_gaps(const Context& context) const;
  /// Serves both of those.
  [[nodiscard]] std::size_t scratch_bytes() const;

  /// Sets the fields of `product` that say where its entries are.
  void lend_to(RowProduct& product) const;

 private:
  template <class Visit>
  void for_each_step(Visit visit) const;
  template <class Visit>
  void for_each_gap(Visit visit) const;

  [[nodiscard]] void* at(std::int64_t offset) const;
  [[nodiscard]] Indices indices(const Section& section, const Indices& otherwise = {}) const;
  [[nodiscard]] const Indices& callers_columns() const;

  const Entries& entries_;
  const PlanLayout& layout_;
  char* memory_;
};

}  // namespace warpfuse::sparse_family
