#include "sparse/cuda/staging.hpp"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "cuda/tiling.hpp"

namespace warpfuse::sparse_family {
namespace {

constexpr std::int64_t kMost32 = std::numeric_limits<std::int32_t>::max();

/// A copy costs a launch, which is about the time of gathering this many elements one by one.
constexpr double kElementsWorthCopy = 1 << 19;
constexpr double kResultsWorthCopy = 1 << 20;
/// With 2^19 rows of 16 entries, an H100 writes 64 columns in 490 µs through scratch and 1049
/// without; but 8 columns in 122 and 116.
constexpr std::int64_t kLeastWidthToTurn = 16;

bool moves_in_packs(const Dense& dense, std::initializer_list<Loop*> loops, const Reading& reading,
                    std::int64_t stored_width) {
  return reading.width > 1 && stored_width % cuda::pack_width(dense.dtype) == 0 &&
         reading.rows <= kMost32 && std::abs(dense.row_stride) <= kMost32 / itemsize(dense.dtype) &&
         std::ranges::all_of(
             loops, [&](const Loop* loop) { return has_aligned_rows(dense, reading.slot, *loop); });
}

bool copy_pays(const Dense& dense, const Reading& reading) {
  if (reading.width == 1 || dense.row_stride == 0 || dense.column_stride == 0) return false;
  // A strided row costs a sector of memory for each element, so it needs less reuse to pay.
  const std::int64_t least =
      std::abs(dense.column_stride) == 1 ? 4 * reading.rows : reading.rows / 2;
  return reading.gathers >= least &&
         static_cast<double>(reading.gathers) * static_cast<double>(reading.width) >=
             kElementsWorthCopy;
}

}  // namespace

bool has_aligned_rows(const Dense& dense, Slot slot, const Loop& batch) {
  const int pack = cuda::pack_width(dense.dtype);
  return dense.column_stride == 1 && dense.row_stride % pack == 0 &&
         reinterpret_cast<std::uintptr_t>(dense.data) % cuda::kPackBytes == 0 &&
         std::all_of(batch.begin(), batch.end(), [&](const Dim& dim) {
           return dim.size == 1 || dim.strides[slot] % pack == 0;
         });
}

Staging stage(Dense& operand, std::initializer_list<Loop*> loops, const Reading& reading) {
  Staging staging;
  if (reading.gathers == 0 || reading.rows == 0 || reading.width == 0) return staging;
  if (operand.dtype == reading.dtype) {
    staging.packed = moves_in_packs(operand, loops, reading, reading.width);
    if (staging.packed || !copy_pays(operand, reading)) return staging;
  }

  Copy& copy = staging.copy;
  copy.from = {{operand.data, operand.dtype}, operand.row_stride, operand.column_stride};
  copy.rows = operand.row_stride == 0 ? 1 : reading.rows;
  copy.from_columns = operand.column_stride == 0 ? 1 : reading.width;
  copy.to_columns =
      copy.from_columns == 1 ? 1 : round_up(reading.width, cuda::pack_width(reading.dtype));
  copy.to = {{nullptr, reading.dtype},
             copy.rows == 1 ? 0 : copy.to_columns,
             copy.from_columns == 1 ? 0 : 1};
  std::int64_t elements = copy.rows * copy.to_columns;
  for (Loop* loop : loops) {
    for (Dim& dim : *loop) {
      if (dim.strides[reading.slot] == 0) continue;
      Dim copied{dim.size, {}};
      copied.strides[kIn] = dim.strides[reading.slot];
      copied.strides[kOut] = dim.strides[reading.slot] = elements;
      copy.batch.push_back(copied);
      elements *= dim.size;
    }
  }
  operand = {{nullptr, reading.dtype, operand.conjugate, operand.negated},
             copy.to.row_stride,
             copy.to.column_stride};
  staging.bytes = elements * itemsize(reading.dtype);
  staging.packed = moves_in_packs(operand, loops, reading, copy.to_columns);
  return staging;
}

Staging stage_result(Dense& result, Loop& batch, std::int64_t rows, std::int64_t width) {
  const std::int64_t matrices = iteration_count(batch);
  if (width < kLeastWidthToTurn || std::abs(result.column_stride) <= std::abs(result.row_stride) ||
      static_cast<double>(rows) * static_cast<double>(width * matrices) < kResultsWorthCopy) {
    return {};
  }
  const std::int64_t pitch = round_up(width, cuda::pack_width(result.dtype));
  Copy copy{{{nullptr, result.dtype}, pitch, 1}, result, rows, width, width, batch};
  assign_dense_strides(copy.batch, kIn, rows * pitch);
  assign_dense_strides(batch, kOut, rows * pitch);
  result = {{nullptr, result.dtype, result.conjugate, result.negated}, pitch, 1};
  return {copy, matrices * rows * pitch * itemsize(result.dtype)};
}

}  // namespace warpfuse::sparse_family
