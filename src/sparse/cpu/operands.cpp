#include "sparse/cpu/operands.hpp"

#include <cstdlib>

#include "cpu/conversions.hpp"

namespace warpfuse::cpu::sparse {
namespace {

bool runs_down_columns(const Dense& dense, std::int64_t rows, std::int64_t width) {
  return rows > 1 && std::abs(dense.row_stride) < std::abs(dense.column_stride) * width / 2 &&
         std::abs(dense.column_stride) > 1;
}

/// Whether a matrix and its copy of this pitch are each one run.
bool is_one_run(const Dense& dense, std::int64_t width, std::int64_t pitch) {
  return pitch == width && (width == 1 || dense.row_stride == width * dense.column_stride);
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

}  // namespace warpfuse::cpu::sparse
