#include "matmul/cuda/layout.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "core/integer_math.hpp"
#include "core/promotion.hpp"

namespace warpfuse::matmul_family {
namespace {

/// The axis that lines run along unless they run across, and the other.
std::pair<const Dim&, const Dim&> axes_of(const Product& product, Product::Slot slot) {
  return {slot == kOut ? product.columns : product.depth,
          slot == kB ? product.columns : product.rows};
}

/// Lower for an axis that lines had better run along.
std::uint64_t rank_as_line(const Dim& dim, Product::Slot slot) {
  const std::int64_t stride = dim.strides[slot];
  if (stride == 1) return 0;
  if (dim.size == 1) return 1;
  return stride == 0 ? ~std::uint64_t{0} : 1 + static_cast<std::uint64_t>(std::abs(stride));
}

}  // namespace

Lines lines_of(const Product& product, Product::Slot slot) {
  const auto [first, second] = axes_of(product, slot);
  const bool across = rank_as_line(second, slot) < rank_as_line(first, slot);
  const Dim& along = across ? second : first;
  const Dim& between = across ? first : second;

  std::uint64_t steps = between.strides[slot];
  for (const Dim& dim : product.batch) steps |= dim.strides[slot];
  for (const Dim& dim : product.summed) steps |= dim.strides[slot];
  const std::uint64_t addresses = reinterpret_cast<std::uintptr_t>(product.operand_in(slot).data) |
                                  steps * itemsize(product.dtype()) | 16U;
  return {.dense = rank_as_line(along, slot) <= 1,
          .across = across,
          .length = along.size,
          .count = between.size,
          .stride = between.strides[slot],
          .alignment = 1 << std::countr_zero(addresses)};
}

double bytes_of(const Product& product, Product::Slot slot) {
  const auto size = static_cast<double>(itemsize(product.dtype()));
  double elements = 1;
  double span = 1;
  Dim closest{1, {}};
  const auto add = [&](const Dim& dim) {
    const std::int64_t stride = std::abs(dim.strides[slot]);
    if (stride == 0) return;
    elements *= static_cast<double>(dim.size);
    span += static_cast<double>((dim.size - 1) * stride);
    if (closest.size == 1 || stride < closest.strides[0]) closest = {dim.size, {stride}};
  };
  for (const Dim* dim : {&product.rows, &product.columns, &product.depth}) add(*dim);
  std::ranges::for_each(product.batch, add);
  std::ranges::for_each(product.summed, add);

  const double each =
      std::clamp(static_cast<double>(closest.strides[0]) * size, size, kSectorBytes);
  return std::min(span * size, elements * each);
}

Survey::Survey(const Product& product)
    : product(product),
      out(lines_of(product, kOut)),
      a(lines_of(product, kA)),
      b(lines_of(product, kB)),
      matrices(iteration_count(product.batch)),
      terms(iteration_count(product.summed)),
      out_bytes(bytes_of(product, kOut) * (product.reads_out() ? 2 : 1)),
      a_bytes(bytes_of(product, kA)),
      b_bytes(bytes_of(product, kB)) {}

PartialSums::PartialSums(const Product& product, std::int64_t splits)
    : pitch(round_up(product.columns.size, 4)),
      matrix_stride(pitch * product.rows.size),
      split_stride(matrix_stride * iteration_count(product.batch)),
      bytes(splits * split_stride * itemsize(compute_dtype(product.dtype()))) {}

}  // namespace warpfuse::matmul_family
