#include <algorithm>

#include "matmul/cuda/costs/costs.hpp"
#include "matmul/cuda/costs/terms.hpp"

namespace warpfuse::matmul_family {
namespace {

using Use = LibraryMatrix::Use;

/// In bytes, of the lines' starts and lengths.
std::int64_t alignment_of(const LibraryShape& shape) {
  std::int64_t bits = 16;
  for (const LibraryMatrix* matrix : {&shape.a, &shape.b}) {
    bits |= matrix->alignment | matrix->length * itemsize(shape.dtype);
  }
  bits |= shape.out.alignment | shape.out.length * itemsize(shape.out_dtype);
  return bits & -bits;
}

int kind_of_kernels(const LibraryShape& shape) {
  const std::int64_t alignment = alignment_of(shape);
  if (itemsize(shape.dtype) == 2) return alignment == 16 ? 0 : alignment > 2 ? 1 : 2;
  if (shape.dtype == DType::f32 && shape.precision == Precision::tf32) return 3;
  return 3 + kind_of_arithmetic(shape.dtype);
}

double joining_microseconds(const CostFigures::Joining& joining, double depth) {
  const double ratio = depth / joining.depth;
  return joining.time * onset(ratio * ratio);
}

double matrices_microseconds(const LibraryShape& shape, double depth, double memory) {
  const auto& all = cost_figures().library;
  const int kind = kind_of_kernels(shape);
  const auto& f = all.matrices[kind][shape.matrices > 1];
  const double results = real(shape.matrices) * slowest(real(shape.out.lines), f.least_rows) *
                         slowest(real(shape.out.length), f.least_columns);
  const double arithmetic = results * (depth + f.least_depth) / 1e9 * f.products *
                            (1 + f.small_tiles * kMillion / (kMillion + results));
  const double latency = depth / 1000 * f.latency / std::sqrt(1 + depth / f.split_depth);
  const double side = real(std::min(shape.out.lines, shape.out.length)) / f.thin_side;
  const double thinness = 1 - onset(side * side);
  const double work = (arithmetic + real(shape.matrices) * f.matrix) *
                      (alignment_of(shape) == 16 ? 1 : 1 + f.unaligned) *
                      (shape.listed && kind == 0 ? all.listed_work : 1) *
                      (1 + f.shallow * (1 - onset(depth / f.shallow_depth)));
  return f.start + joining_microseconds(f.joining, depth) +
         blended(slowest(work, memory * f.memory), latency) * (1 + thinness * (f.thin - 1));
}

int kind_of_vectors(const LibraryShape& shape, double depth) {
  if (depth == 1) return 3;
  if (shape.out.lines * shape.out.length == 1) return 2;
  const bool across = shape.out.lines == 1 ? shape.b.use == Use::plain : shape.a.use != Use::plain;
  return across ? 1 : 0;
}

double vectors_microseconds(const LibraryShape& shape, double depth, double memory) {
  const auto& all = cost_figures().library;
  const auto& f = all.vectors[kind_of_arithmetic(shape.dtype)][kind_of_vectors(shape, depth)]
                             [shape.matrices > 1];
  const double elements = real(shape.matrices) *
                          blended(real(shape.out.lines * shape.out.length), f.least_results) *
                          (depth + f.least_depth);
  const double latency = depth / 1000 * f.latency / (1 + depth / f.split_depth);
  const double adjoint =
      shape.a.use == Use::adjoint || shape.b.use == Use::adjoint
          ? elements / kMillion * all.adjoint_vector + depth / 1000 * all.adjoint_latency
          : 0;
  return f.start + joining_microseconds(f.joining, depth) +
         blended(elements / kMillion * f.elements, memory * f.memory, latency, adjoint);
}

}  // namespace

double microseconds(const Survey& survey, const LibraryShape& shape, std::int64_t splits) {
  const auto& f = cost_figures().library;
  const bool writes_out = library_writes_out(survey.product, splits);
  const double depth = real(survey.product.depth.size * survey.terms) / real(splits);
  const double memory = memory_microseconds(survey, writes_out, splits);
  const bool has_vector = shape.out.lines == 1 || shape.out.length == 1;
  const bool on_tensor_cores = itemsize(shape.dtype) == 2 && alignment_of(shape) == 16;
  const double kernel = has_vector && !on_tensor_cores
                            ? vectors_microseconds(shape, depth, memory)
                            : matrices_microseconds(shape, depth, memory);
  return least_microseconds() + kernel * (shape.dtype == shape.out_dtype ? 1 : f.wide_out) +
         (shape.listed ? f.listing + real(shape.matrices) / kMillion * f.listed_matrices : 0) +
         (writes_out ? 0 : finishing_microseconds(survey, splits));
}

}  // namespace warpfuse::matmul_family
