#include "matmul/cuda/library_call.hpp"

#include <algorithm>
#include <bit>

#include "core/promotion.hpp"
#include "core/scratch.hpp"

namespace warpfuse::matmul_family {
namespace {

using Use = LibraryMatrix::Use;

constexpr double kLeastWorkspace = 2 << 20;
constexpr std::int64_t kLeastDepthOfSplit = 16;

Product with_splits_in_batch(Product product, std::int64_t splits) {
  const PartialSums partials(product, splits);
  const std::int64_t pieces = splits / iteration_count(product.summed);
  product.depth.size /= pieces;
  product.batch.push_back({pieces,
                           {0, product.depth.size * product.depth.strides[kA],
                            product.depth.size * product.depth.strides[kB]}});
  for (const Dim& dim : product.summed) product.batch.push_back(dim);
  product.summed = {};
  assign_dense_strides(product.batch, kOut, partials.matrix_stride);
  product.batch = folded(product.batch);
  if (iteration_count(product.batch) == 1) product.batch = {};
  product.out.data = nullptr;
  product.rows.strides[kOut] = partials.pitch;
  product.columns.strides[kOut] = 1;
  return product;
}

/// A lone line may claim any stride, and an aligned one opens more kernels to it.
std::int64_t leading_of(std::int64_t length, std::int64_t count, std::int64_t stride) {
  return count == 1 ? round_up(length, 8) : stride;
}

/// Some kernels read whole units of the alignment that they are promised, past the end of the last
/// line.
int promised_alignment(const Product& product, Product::Slot slot, const Lines& lines) {
  if (product.has_slack[slot]) return lines.alignment;
  const std::uint64_t line_bytes = lines.length * itemsize(product.dtype());
  return 1 << std::countr_zero(line_bytes | lines.alignment);
}

LibraryMatrix factor_matrix(const Product& product, Product::Slot slot) {
  const Lines lines = lines_of(product, slot);
  const Use turned = product.operand_in(slot).conjugate ? Use::adjoint : Use::transposed;
  return {lines.length,
          lines.count,
          leading_of(lines.length, lines.count, lines.stride),
          0,
          lines.across == (slot == kB) ? Use::plain : turned,
          promised_alignment(product, slot, lines)};
}

LibraryMatrix out_matrix(const Product& product, DType dtype) {
  const std::int64_t leading =
      leading_of(product.columns.size, product.rows.size, product.rows.strides[kOut]);
  std::uint64_t steps = leading;
  for (const Dim& dim : product.batch) steps |= dim.strides[kOut];
  const std::uint64_t addresses =
      reinterpret_cast<std::uintptr_t>(product.out.data) | steps * itemsize(dtype) | 16U;
  return {product.columns.size,
          product.rows.size,
          leading,
          0,
          Use::plain,
          1 << std::countr_zero(addresses)};
}

/// A small product cannot use much.
std::int64_t workspace_for(const Product& product) {
  const double sums = static_cast<double>(PartialSums(product, 1).split_stride) *
                      itemsize(compute_dtype(product.dtype())) *
                      static_cast<double>(ceil_div(product.depth.size, kLeastDepthOfSplit));
  return static_cast<std::int64_t>(
      std::clamp<double>(sums, kLeastWorkspace, LibraryCall::kMostWorkspace));
}

}  // namespace

LibraryCall::LibraryCall(const Product& product, std::int64_t splits) {
  const bool whole = library_writes_out(product, splits);
  const Product run = whole ? product : with_splits_in_batch(product, splits);
  const DType out_dtype = whole ? run.dtype() : compute_dtype(run.dtype());
  batch = run.batch;
  shape = {
      .dtype = run.dtype(),
      .out_dtype = out_dtype,
      .precision = run.precision,
      .out = out_matrix(run, out_dtype),
      .a = factor_matrix(run, kA),
      .b = factor_matrix(run, kB),
      .matrices = iteration_count(batch),
      .listed = batch.size() > 1 || (batch.size() == 1 && std::ranges::min(batch[0].strides) < 0),
      .workspace_bytes = workspace_for(run)};
  if (batch.empty() || shape.listed) return;
  shape.out.batch_stride = batch[0].strides[kOut];
  shape.a.batch_stride = batch[0].strides[kA];
  shape.b.batch_stride = batch[0].strides[kB];
}

std::int64_t LibraryCall::list_bytes() const {
  return shape.listed ? 3 * round_up(shape.matrices, 2) * std::int64_t{sizeof(void*)} : 0;
}

std::int64_t LibraryCall::most_scratch_bytes() const {
  return list_bytes() +
         static_cast<std::int64_t>(workspace_bytes(shape.workspace_bytes + kWorkspaceAlignment));
}

}  // namespace warpfuse::matmul_family
