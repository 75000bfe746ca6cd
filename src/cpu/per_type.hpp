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

/// For kernels that take no integers, and for those that take no complex numbers either.
template <template <class> class Row>
using PerInexact = std::tuple<Row<float>, Row<double>, Row<Complex<float>>, Row<Complex<double>>>;
template <template <class> class Row>
using PerReal = std::tuple<Row<float>, Row<double>>;

/// For kernels that read and write real floats as they are stored, the 16-bit ones too.
template <template <class> class Row>
using PerFloat = std::tuple<Row<Half>, Row<BFloat16>, Row<float>, Row<double>>;

template <template <class> class Row, class MakeRow>
PerFloat<Row> make_float_table(MakeRow make_row) {
  return {make_row(Tag<Half>{}), make_row(Tag<BFloat16>{}), make_row(Tag<float>{}),
          make_row(Tag<double>{})};
}

}  // namespace warpfuse::cpu

/// Ends a SIMD file, under HWY_ONCE: defines `accessor()`, which gives the table that `make()`
/// builds for the best target that this processor has.
#define WARPFUSE_DISPATCH_TABLE(accessor, make)                   \
  HWY_EXPORT(make);                                               \
  auto accessor()->const decltype(HWY_STATIC_DISPATCH(make)())& { \
    static const auto table = HWY_DYNAMIC_DISPATCH(make)();       \
    return table;                                                 \
  }
