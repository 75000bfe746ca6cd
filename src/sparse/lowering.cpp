#include "sparse/lowering.hpp"

namespace warpfuse::sparse_family {

void* present(void* data) {
  alignas(kScratchAlignment) static std::byte stand_in[kScratchAlignment];
  return data != nullptr ? data : stand_in;
}

Indices indices_of(const View& view) {
  return {present(view.data), view.rank() == 0 ? 1 : stride_from_end(view, 1),
          itemsize(view.dtype)};
}

Entries entries_of(const Pattern& pattern) {
  return {pattern.format,    indices_of(pattern.rows), indices_of(pattern.columns),
          pattern.row_count, pattern.column_count,     entry_count(pattern)};
}

Values values_of(const View& view) { return {operand(view), stride_from_end(view, 1)}; }

Dense dense_of(const View& view) {
  if (view.rank() == 1) return {operand(view), view.strides[0], 1};
  return {operand(view), stride_from_end(view, 2), stride_from_end(view, 1)};
}

}  // namespace warpfuse::sparse_family
