// Highway dispatches plain functions, not templates. So each SIMD file exports one table of
// function pointers, with a row for every type that kernels compute in.
#pragma once

#include <cstdint>
#include <tuple>

#include "core/element.hpp"

namespace warpfuse::cpu {

template <template <class> class Row>
using PerType = std::tuple<Row<std::int32_t>, Row<std::int64_t>, Row<float>, Row<double>,
                           Row<Complex<float>>, Row<Complex<double>>>;

/// `make_row(Tag<T>{})` gives the row for T.
template <template <class> class Row, class MakeRow>
PerType<Row> make_table(MakeRow make_row) {
  return {make_row(Tag<std::int32_t>{}),   make_row(Tag<std::int64_t>{}),
          make_row(Tag<float>{}),          make_row(Tag<double>{}),
          make_row(Tag<Complex<float>>{}), make_row(Tag<Complex<double>>{})};
}

}  // namespace warpfuse::cpu
