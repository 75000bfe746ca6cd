#include "sparse/cpu/panel.hpp"

#include <numeric>

#include "sparse/cpu/operands.hpp"
#include "sparse/cpu/places.hpp"

namespace warpfuse::cpu::sparse {
namespace {

/// A matrix's columns each have one running sum, where a vector has many.
constexpr int kLongestSerialSum = 256;

}  // namespace

template <class T>
Panel<T>::Panel(const RowProduct& problem, const Offsets& offsets, std::int64_t first_column)
    : problem_(problem),
      kernels_(std::get<ProductKernels<T>>(product_kernels())),
      values_(moved(as_column(problem.values), offsets[kValues])),
      x_(moved(problem.x, offsets[kIn] + first_column * problem.x.column_stride)),
      out_(moved(problem.out, offsets[kOut] + first_column * problem.out.column_stride)),
      width_(std::min(kPanelWidth, problem.width - first_column)),
      longest_sum_(width_ == 1 ? kMostEntries : kLongestSerialSum),
      reads_x_(has_dense_rows(x_, kDTypeOf<T>, width_) && problem.rows.column_count <= INT32_MAX) {}

template <class T>
void Panel<T>::write_rows(std::int64_t row, std::int64_t end_row, std::int64_t entry,
                          std::int64_t end_entry) {
  const Indices& starts = problem_.rows.rows;
  const bool writes_out = has_dense_rows(out_, kDTypeOf<T>, width_) && !has_signs(out_);
  const std::int64_t most_rows =
      std::min<std::int64_t>(Strip<T>::kMostRows, writes_out ? INT32_MAX : kTileLength / width_);
  while (row < end_row) {
    const int rows = visit_index(starts, [&]<class Index>(Tag<Index>) {
      return take_rows<Index>(row, std::min(most_rows, end_row - row), entry, end_entry);
    });
    if (rows == 0) {
      const std::int64_t end = clamped(starts[row + 1], entry, end_entry);
      std::array<Wide<T>, kPanelWidth> sums;
      sum_entries(row, entry, end, sums.data());
      write_sums(row++, sums.data());
      entry = end;
      continue;
    }
    const Dense out = moved(out_, row * out_.row_stride);
    if (writes_out) {
      multiply(row, rows, entry, {out.as<T>(), out.row_stride});
    } else {
      multiply(row, rows, entry, {staged_out_.data(), width_});
      Transfers<T>::write({staged_out_.data(), width_}, rows, width_, out);
    }
    row += rows;
    entry += ends_[rows - 1];
  }
}

template <class T>
void Panel<T>::sum_entries(std::int64_t row, std::int64_t entry, std::int64_t end_entry,
                           Wide<T>* sums) {
  std::fill_n(sums, width_, Wide<T>{});
  for (; entry < end_entry; entry += longest_sum_) {
    ends_[0] = static_cast<int>(std::min<std::int64_t>(longest_sum_, end_entry - entry));
    multiply(row, 1, entry, {staged_out_.data(), width_});
    for (std::int64_t j = 0; j < width_; ++j) sums[j] = sums[j] + convert<Wide<T>>(staged_out_[j]);
  }
}

template <class T>
void Panel<T>::write_sums(std::int64_t row, const Wide<T>* sums) {
  for (std::int64_t j = 0; j < width_; ++j) staged_out_[j] = convert<T>(sums[j]);
  Transfers<T>::write({staged_out_.data(), width_}, 1, width_, moved(out_, row * out_.row_stride));
}

/// Fills `ends_` for as many short rows as a strip holds, and counts them.
template <class T>
template <class Index>
int Panel<T>::take_rows(std::int64_t row, std::int64_t most, std::int64_t entry,
                        std::int64_t end_entry) {
  const std::int64_t stride = problem_.rows.rows.stride;
  const Index* ends = problem_.rows.rows.as<Index>() + (row + 1) * stride;
  const std::int64_t longest = longest_sum_;
  const std::int64_t last = std::min(end_entry, entry + (reads_x_ ? kMostEntries : longest));
  int rows = 0;
  for (std::int64_t begin = entry; rows < most; ++rows) {
    const std::int64_t end = ends[rows * stride];
    // Starts that fall, or pass the entries, end the strip like a long row.
    if (!in_range(end - begin, longest + 1) || end > last) break;
    ends_[rows] = static_cast<std::int32_t>(end - entry);
    begin = end;
  }
  return rows;
}

template <class T>
void Panel<T>::multiply(std::int64_t row, int rows, std::int64_t entry, Rows<T> out) {
  const int count = ends_[rows - 1];
  const Strip<T> strip{read_values(entry, count), columns_.data(), ends_.data(), rows};
  std::fill_n(&columns_[count], Strip<T>::kLookAhead, 0);
  const Indices& columns = problem_.rows.columns;
  const bool is_dense = columns.stride == 1 && !problem_.columns_follow_order;
  if (!is_dense) read_columns(row, entry, count);
  if (reads_x_ && kernels_.copy_columns(
                      is_dense ? columns.advanced(entry) : Indices{indices_.data(), 1, 8}, count,
                      problem_.window.start(row), problem_.rows.column_count, columns_.data())) {
    return run_kernel(strip, {x_.as<T>(), x_.row_stride}, out, width_);
  }
  if (is_dense) read_columns(row, entry, count);
  multiply_gathered(strip, out);
}

/// For any x, and for padding. Each entry gets a copy of the row of x that `indices_` names.
template <class T>
void Panel<T>::multiply_gathered(Strip<T> strip, Rows<T> out) {
  const int count = strip.count();
  const std::int64_t x_rows = problem_.rows.column_count;
  for (int e = 0; e < count; ++e) {
    staged_values_[e] = in_range(indices_[e], x_rows) ? strip.values[e] : T{};
  }
  strip.values = staged_values_.data();
  std::iota(columns_.begin(), columns_.begin() + count, 0);
  const std::int64_t most = kTileLength / std::max(count, 1);
  for (std::int64_t first = 0; first < width_; first += most) {
    const std::int64_t width = std::min(most, width_ - first);
    Transfers<T>::gather(moved(x_, first * x_.column_stride), x_rows, indices_.data(), count, width,
                         staged_x_.data());
    run_kernel(strip, {staged_x_.data(), width}, {out.data + first, out.pitch}, width);
  }
}

template <class T>
void Panel<T>::run_kernel(const Strip<T>& strip, Rows<const T> x, Rows<T> out,
                          std::int64_t width) const {
  if (width_ == 1) return kernels_.times_vector(strip, x, out);
  kernels_.times_matrix(strip, x, out, width);
}

/// Leaves the strip's part of `order`, if there is one, in `indices_`.
template <class T>
const T* Panel<T>::read_values(std::int64_t entry, int count) {
  if (problem_.order.given()) {
    read_indices(problem_.order, entry, count, indices_.data());
    Transfers<T>::gather(values_, problem_.rows.count, indices_.data(), count, 1,
                         staged_values_.data());
    return staged_values_.data();
  }
  if (values_.dtype == kDTypeOf<T> && values_.row_stride == 1 && !has_signs(values_)) {
    return values_.as<T>() + entry;
  }
  Transfers<T>::read(moved(values_, entry * values_.row_stride), count, 1,
                     {staged_values_.data(), 1});
  return staged_values_.data();
}

/// Into `indices_`, after `read_values`.
template <class T>
void Panel<T>::read_columns(std::int64_t row, std::int64_t entry, int count) {
  const Indices columns = problem_.rows.columns;
  if (problem_.columns_follow_order && problem_.order.given()) {
    const std::int64_t entries = problem_.rows.count;
    for (int e = 0; e < count; ++e) {
      indices_[e] = in_range(indices_[e], entries) ? columns[indices_[e]] : -1;
    }
  } else if (columns.width == 2) {
    const std::int64_t start = problem_.window.start(row);
    for (int e = 0; e < count; ++e) {
      indices_[e] =
          Window::column(start, columns.as<std::uint16_t>()[(entry + e) * columns.stride]);
    }
  } else {
    read_indices(columns, entry, count, indices_.data());
  }
}

template class Panel<float>;
template class Panel<double>;
template class Panel<Complex<float>>;
template class Panel<Complex<double>>;

}  // namespace warpfuse::cpu::sparse
