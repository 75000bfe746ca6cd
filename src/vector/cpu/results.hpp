// Writes the finished states of neighbouring rows, with one look at the results' dtypes.
#pragma once

#include <cstdint>

#include "vector/reducers.hpp"

namespace warpfuse::cpu {

template <class ValueAt>
void store_run(const Operand out, std::int64_t offset, std::int64_t stride, std::int64_t count,
               const ValueAt& value_at) {
  visit_stored(out.dtype, [&]<class Stored>(Tag<Stored>) {
    if constexpr (kWritableAs<decltype(value_at(0)), Stored>) {
      Stored* first = out.as<Stored>() + offset;
      for (std::int64_t i = 0; i < count; ++i) {
        store(first + i * stride, convert<Stored>(out.apply_signs(value_at(i))));
      }
    }
  });
}

template <class StateAt>
void write_results(const vector::Reduction& problem, const Offsets& first_row, const Dim& rows,
                   const StateAt& state_at) {
  using vector::Reduction;
  store_run(problem.value, first_row[Reduction::kValue], rows.strides[Reduction::kValue], rows.size,
            [&](std::int64_t i) { return state_at(i).value(); });
  if constexpr (vector::kHasIndex<decltype(state_at(0))>) {
    if (problem.index.data == nullptr) return;
    store_run(problem.index, first_row[Reduction::kIndex], rows.strides[Reduction::kIndex],
              rows.size, [&](std::int64_t i) { return state_at(i).index; });
  }
}

}  // namespace warpfuse::cpu
