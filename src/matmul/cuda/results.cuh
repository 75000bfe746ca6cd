// Where a kernel's sums go: to out, scaled and rounded once, or to scratch as partial sums.
#pragma once

#include <cstdint>

#include "core/element_access.hpp"
#include "matmul/cuda/layout.hpp"

namespace warpfuse::matmul_family {

template <class T>
__device__ __forceinline__ T multiply_add(T a, T b, T sum) {
  if constexpr (kIsComplex<T>) {
    return {fma(-a.im, b.im, fma(a.re, b.re, sum.re)), fma(a.im, b.re, fma(a.re, b.im, sum.im))};
  } else {
    return fma(a, b, sum);
  }
}

template <class Stored>
struct Results {
  using T = Computed<Stored>;

  /// `partial_sums` is null if the kernel writes to out.
  Results(const Product& product, void* partial_sums)
      : out(product.out.as<Stored>()),
        partials(static_cast<T*>(partial_sums)),
        rows(product.rows.size),
        columns(product.columns.size),
        row_stride(product.rows.strides[kOut]),
        column_stride(product.columns.strides[kOut]),
        alpha(number_as<T>(product.alpha)),
        beta(number_as<T>(product.beta)),
        reads_out(product.reads_out()),
        layout(product, 1) {}

  /// Where out is not read.
  __device__ __forceinline__ Stored finished(T sum) const {
    return convert<Stored>(scaled(alpha, sum));
  }

  __device__ __forceinline__ Stored finished(T sum, const Stored* place) const {
    T value = scaled(alpha, sum);
    if (reads_out) value = value + scaled(beta, convert<T>(load(place)));
    return convert<Stored>(value);
  }

  __device__ __forceinline__ T* partial_row(std::int64_t split, std::int64_t matrix,
                                            std::int64_t row) const {
    return partials + split * layout.split_stride + matrix * layout.matrix_stride +
           row * layout.pitch;
  }

  Stored* out;
  T* partials;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t row_stride;
  std::int64_t column_stride;
  T alpha;
  T beta;
  bool reads_out;
  PartialSums layout;
};

}  // namespace warpfuse::matmul_family
