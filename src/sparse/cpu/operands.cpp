#include "sparse/cpu/operands.hpp"

#include <cstdlib>

#include "core/indexer.hpp"
#include "cpu/conversions.hpp"

namespace warpfuse::cpu::sparse {
namespace {

/// Rows that cross between a dense tile and a column-major matrix together.
constexpr std::int64_t kBand = 64;

bool runs_down_columns(const Dense& dense, std::int64_t rows, std::int64_t width) {
  return rows > 1 && std::abs(dense.row_stride) < std::abs(dense.column_stride) * width / 2 &&
         std::abs(dense.column_stride) > 1;
}

/// Whether a matrix and its copy of this pitch are each one run.
bool is_one_run(const Dense& dense, std::int64_t width, std::int64_t pitch) {
  return pitch == width && (width == 1 || dense.row_stride == width * dense.column_stride);
}

std::int64_t run_stride(const Dense& dense, std::int64_t width) {
  return width == 1 ? dense.row_stride : dense.column_stride;
}

template <class Stored, class T>
void gather_as(const Dense dense, std::int64_t row_count, const std::int64_t* rows,
               std::int64_t count, std::int64_t width, T* to) {
  const Stored* from = dense.as<Stored>();
  if (width == 1) {
    for (std::int64_t i = 0; i < count; ++i) {
      to[i] = in_range(rows[i], row_count) ? convert<T>(from[rows[i] * dense.row_stride]) : T{};
    }
    return;
  }
  for (std::int64_t i = 0; i < count; ++i, to += width) {
    if (!in_range(rows[i], row_count)) {
      std::fill_n(to, width, T{});
      continue;
    }
    const Stored* row = from + rows[i] * dense.row_stride;
    for (std::int64_t j = 0; j < width; ++j) to[j] = convert<T>(row[j * dense.column_stride]);
  }
}

}  // namespace

template <class T>
void Transfers<T>::gather(const Dense& from, std::int64_t row_count, const std::int64_t* rows,
                          std::int64_t count, std::int64_t width, T* to) {
  visit_stored(from.dtype, [&]<class Stored>(Tag<Stored>) {
    if constexpr (kReadableAs<Stored, T>)
      gather_as<Stored>(from, row_count, rows, count, width, to);
  });
  if (!has_signs(from)) return;
  const Operand signs = from;
  for (std::int64_t i = 0; i < count * width; ++i) to[i] = signs.apply_signs(to[i]);
}

template <class T>
void Transfers<T>::read(const Dense& from, std::int64_t rows, std::int64_t width, Rows<T> to) {
  const auto read_run = conversions_of<T>().read;
  if (is_one_run(from, width, to.pitch)) {
    return read_run(from, 0, run_stride(from, width), rows * width, to.data);
  }
  if (!runs_down_columns(from, rows, width)) {
    for (std::int64_t i = 0; i < rows; ++i) {
      read_run(from, i * from.row_stride, from.column_stride, width, to[i]);
    }
    return;
  }
  std::array<T, kBand> band;
  for (std::int64_t first = 0; first < rows; first += kBand) {
    const std::int64_t count = std::min(kBand, rows - first);
    for (std::int64_t j = 0; j < width; ++j) {
      read_run(from, first * from.row_stride + j * from.column_stride, from.row_stride, count,
               band.data());
      for (std::int64_t i = 0; i < count; ++i) to[first + i][j] = band[i];
    }
  }
}

template <class T>
void Transfers<T>::write(Rows<const T> from, std::int64_t rows, std::int64_t width,
                         const Dense& to) {
  const auto write_run = conversions_of<T>().write;
  if (is_one_run(to, width, from.pitch)) {
    return write_run(from.data, rows * width, to, 0, run_stride(to, width));
  }
  if (!runs_down_columns(to, rows, width)) {
    for (std::int64_t i = 0; i < rows; ++i) {
      write_run(from[i], width, to, i * to.row_stride, to.column_stride);
    }
    return;
  }
  std::array<T, kBand> band;
  for (std::int64_t first = 0; first < rows; first += kBand) {
    const std::int64_t count = std::min(kBand, rows - first);
    for (std::int64_t j = 0; j < width; ++j) {
      for (std::int64_t i = 0; i < count; ++i) band[i] = from[first + i][j];
      write_run(band.data(), count, to, first * to.row_stride + j * to.column_stride,
                to.row_stride);
    }
  }
}

template struct Transfers<float>;
template struct Transfers<double>;
template struct Transfers<Complex<float>>;
template struct Transfers<Complex<double>>;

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
