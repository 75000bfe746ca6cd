// A product in cuBLASLt's terms. Its matrices are column-major, so it computes outᵀ = bᵀ·aᵀ.
#pragma once

#include <cstdint>

#include "matmul/cuda/layout.hpp"

namespace warpfuse::matmul_family {

struct LibraryMatrix {
  enum class Use : std::uint8_t { plain, transposed, adjoint };

  std::int64_t length;  ///< of a stored line
  std::int64_t lines;
  std::int64_t leading;
  std::int64_t batch_stride;
  Use use;
  int alignment;

  auto operator<=>(const LibraryMatrix&) const = default;
};

/// All that cuBLASLt's choice of a kernel depends on.
struct LibraryShape {
  DType dtype;
  DType out_dtype;
  Precision precision;
  LibraryMatrix out;
  LibraryMatrix a;
  LibraryMatrix b;
  std::int64_t matrices;
  /// One stride does not reach all matrices, so their addresses are listed in scratch.
  bool listed;
  std::int64_t workspace_bytes;  ///< the most that it may take

  auto operator<=>(const LibraryShape&) const = default;
};

/// To add to a 16-bit out, cuBLASLt would round the product first. So that too takes PartialSums.
inline bool library_writes_out(const Product& product, std::int64_t splits) {
  return splits == 1 && (itemsize(product.dtype()) > 2 || !product.reads_out());
}

/// Unless it writes out, `summed` and equal pieces of the depth join the batch, and out stands for
/// the PartialSums.
struct LibraryCall {
  static constexpr std::int64_t kWorkspaceAlignment = 256;
  /// What NVIDIA recommends for Hopper.
  static constexpr std::int64_t kMostWorkspace = 32 << 20;

  LibraryCall(const Product& product, std::int64_t splits);

  [[nodiscard]] std::int64_t list_bytes() const;
  [[nodiscard]] std::int64_t most_scratch_bytes() const;

  Loop batch;
  LibraryShape shape;
};

}  // namespace warpfuse::matmul_family
