#include "sparse/cpu/packing.hpp"

#include "core/indexer.hpp"
#include "sparse/cpu/operands.hpp"

namespace warpfuse::cpu::sparse {

Packing::Packing(const Dense& dense, DType dtype, std::int64_t rows, std::int64_t width,
                 std::int64_t uses, Slot slot, std::initializer_list<const Loop*> loops)
    : dtype_(dtype), rows_(rows), width_(width), slot_(slot) {
  if ((dense.dtype == dtype && run_stride(dense, width) == 1) || uses < 2 * rows) return;
  // In doubles, because a broadcast operand may have more elements than an integer counts.
  double elements = 1;
  double span = 1;
  const auto add_axis = [&](std::int64_t size, std::int64_t stride) {
    elements *= static_cast<double>(size);
    span += static_cast<double>((size - 1) * std::abs(stride));
  };
  add_axis(rows, dense.row_stride);
  add_axis(width, dense.column_stride);
  for (const Loop* loop : loops) {
    for (const Dim& dim : *loop) {
      if (dim.strides[slot] != 0 || dim.size == 0) add_axis(dim.size, dim.strides[slot]);
    }
  }
  if (elements <= span) bytes_ = static_cast<std::int64_t>(elements) * itemsize(dtype);
}

void Packing::apply(void* memory, Dense& dense, std::initializer_list<Loop*> loops) const {
  if (bytes_ == 0) return;
  Loop matrices;
  std::int64_t stride = rows_ * width_;
  for (Loop* loop : loops) {
    for (Dim& dim : *loop) {
      if (dim.strides[slot_] == 0) continue;
      matrices.push_back(dim);
      dim.strides[slot_] = stride;
      stride *= dim.size;
    }
  }
  const Indexer<> matrix_at(matrices);
  const Parts bands(rows_, std::max(kBand, kTaskSteps / width_));
  visit_product(dtype_, [&]<class T>(Tag<T>) {
    const Rows<T> copy{static_cast<T*>(memory), width_};
    for_each_job(iteration_count(matrices) * bands.count(), bands.end(0) * width_,
                 [&](std::int64_t job) {
                   const std::int64_t matrix = job / bands.count();
                   const std::int64_t first = bands.begin(job % bands.count());
                   const std::int64_t count = bands.end(job % bands.count()) - first;
                   const std::int64_t offset = matrix_at(matrix)[slot_] + first * dense.row_stride;
                   Transfers<T>::read(moved(dense, offset), count, width_,
                                      {copy[matrix * rows_ + first], width_});
                 });
  });
  dense = {{memory, dtype_}, width_, 1};
}

}  // namespace warpfuse::cpu::sparse
