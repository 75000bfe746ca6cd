// Kernels read a dense operand in the result's dtype, and fastest in 16-byte packs along its rows.
// One that they cannot, or that would be slow, is first copied to scratch.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "sparse/problems.hpp"

namespace warpfuse::sparse_family {

/// Converts, and writes zeros wherever `from` has no column. In `batch` they are kIn and kOut.
struct Copy {
  Dense from;
  Dense to;
  std::int64_t rows = 0;
  std::int64_t from_columns = 0;
  std::int64_t to_columns = 0;
  Loop batch;
};

/// How a kernel will read an operand.
struct Reading {
  std::int64_t rows;
  std::int64_t width;
  DType dtype;
  std::int64_t gathers;  ///< of a row each
  Slot slot;
};

struct Staging {
  /// Still to be told where `to` is. Without bytes, there is nothing to copy.
  Copy copy;
  std::int64_t bytes = 0;
  /// Rows move in whole packs, any excess being zeros. A row's number and its stride in bytes fit
  /// in 32 bits.
  bool packed = false;
};

/// If there is to be a copy, gives `operand` and `loops` its dtype and strides.
Staging stage(Dense& operand, std::initializer_list<Loop*> loops, const Reading& reading);

/// The same for a result whose rows lie across memory, as that of x @ A does. Its copy is still to
/// be told where `from` is.
Staging stage_result(Dense& result, Loop& batch, std::int64_t rows, std::int64_t width);

/// Whether every row of `dense` starts on a 16-byte boundary, and is dense.
bool has_aligned_rows(const Dense& dense, Slot slot, const Loop& batch);

}  // namespace warpfuse::sparse_family
