#include "sparse/cpu/panel.hpp"

#include <numeric>

#include "sparse/cpu/operands.hpp"
#include "sparse/cpu/places.hpp"

namespace warpfuse::cpu::sparse {

template <class T>
Panel<T>::Panel(const RowProduct& problem, const Offsets& offsets, std::int64_t first_column)
    : problem_(problem),
      kernels_(std::get<MatrixKernels<T>>(matrix_kernels())),
      times_vector_(std::get<TimesVector<T>>(vector_kernels())),
      values_(moved(as_column(problem.values), offsets[kValues])),
      x_(moved(problem.x, offsets[kIn] + first_column * problem.x.column_stride)),
      out_(moved(problem.out, offsets[kOut] + first_column * problem.out.column_stride)),
      width_(std::min(kPanelWidth, problem.width - first_column)),
      longest_sum_(problem.width == 1 ? VectorProduct<T>::kLongestRow : kLongestSerialSum),
      reads_x_(has_dense_rows(x_, kDTypeOf<T>, width_) &&
               (problem.width > 1 || x_.row_stride == 1) &&
               in_range(problem.rows.column_count - 1, INT32_MAX)),
      reads_values_(values_.dtype == kDTypeOf<T> && values_.row_stride == 1 &&
                    !has_signs(values_) && !problem.order.given()) {
  starts_[0] = 0;
}

template <class T>
void Panel<T>::write_rows(std::int64_t row, std::int64_t end_row, std::int64_t entry,
                          std::int64_t end_entry) {
  const Indices& starts = problem_.rows.rows;
  const bool writes_out = has_dense_rows(out_, kDTypeOf<T>, width_) && !has_signs(out_);
  const std::int64_t most_rows = writes_out ? Window::kRowsServed : kTileLength / width_;
  static_assert(kTileLength <= Window::kRowsServed);
  const bool checked = check_columns_ahead(entry, end_entry);
  while (row < end_row) {
    const Dense out = moved(out_, row * out_.row_stride);
    const Rows<T> sums =
        writes_out ? Rows<T>{out.as<T>(), out.row_stride} : Rows<T>{staged_out_.data(), width_};
    const std::int64_t most = std::min(most_rows, end_row - row);
    std::int64_t rows = multiply_in_place(row, starts.advanced(row * starts.stride), most, entry,
                                          end_entry, checked, sums);
    if (rows == 0) {
      rows = visit_index(starts, [&]<class Index>(Tag<Index>) {
        return take_rows<Index>(row, std::min<std::int64_t>(most, starts_.size() - 1), entry,
                                end_entry);
      });
      if (rows > 0) multiply(row, static_cast<int>(rows), entry, sums);
    }
    if (!writes_out && rows > 0) Transfers<T>::write({sums.data, width_}, rows, width_, out);
    const std::int64_t next_row = row + std::max<std::int64_t>(rows, 1);
    const std::int64_t next_entry = clamped(starts[next_row], entry, end_entry);
    if (rows == 0) {
      std::array<Wide<T>, kPanelWidth> long_sums;
      sum_entries(row, entry, next_entry, long_sums.data());
      write_sums(row, long_sums.data());
    }
    row = next_row;
    entry = next_entry;
  }
}

template <class T>
void Panel<T>::sum_entries(std::int64_t row, std::int64_t entry, std::int64_t end_entry,
                           Wide<T>* sums) {
  std::fill_n(sums, width_, Wide<T>{});
  for (; entry < end_entry; entry += longest_sum_) {
    std::array<std::int64_t, 2> starts{entry, std::min(entry + longest_sum_, end_entry)};
    const Rows<T> part{staged_out_.data(), width_};
    if (multiply_in_place(row, {starts.data(), 1, 8}, 1, entry, end_entry, false, part) == 0) {
      starts_[1] = static_cast<int>(starts[1] - entry);
      multiply(row, 1, entry, part);
    }
    for (std::int64_t j = 0; j < width_; ++j) sums[j] = sums[j] + convert<Wide<T>>(staged_out_[j]);
  }
}

template <class T>
void Panel<T>::write_sums(std::int64_t row, const Wide<T>* sums) {
  for (std::int64_t j = 0; j < width_; ++j) staged_out_[j] = convert<T>(sums[j]);
  Transfers<T>::write({staged_out_.data(), width_}, 1, width_, moved(out_, row * out_.row_stride));
}

template <class T>
bool Panel<T>::multiplies_in_place() const {
  return problem_.width <= 1 && reads_x_ && reads_values_ && problem_.rows.columns.stride == 1;
}

/// For a vector and a matrix in cache, one SIMD pass costs less than a check with each entry.
template <class T>
bool Panel<T>::check_columns_ahead(std::int64_t entry, std::int64_t end_entry) const {
  constexpr std::int64_t kMostCachedEntries = (8 << 20) / sizeof(T);
  const Entries& entries = problem_.rows;
  if (!multiplies_in_place() || entries.columns.width != 2 ||
      entries.column_count >= Window::kColumns || entries.count > kMostCachedEntries) {
    return false;
  }
  const std::int64_t end = std::min(end_entry + kOverrun, entries.count);
  return kernels_.largest_column(entries.columns.as<std::uint16_t>() + entry, end - entry) <
         entries.column_count;
}

/// Counts the rows that the vector kernel could take without any staging.
template <class T>
std::int64_t Panel<T>::multiply_in_place(std::int64_t row, const Indices& starts, std::int64_t rows,
                                         std::int64_t entry, std::int64_t end_entry,
                                         bool columns_are_checked, Rows<T> out) const {
  const Entries& entries = problem_.rows;
  if (!multiplies_in_place()) return 0;
  return times_vector_({starts, rows, values_.as<T>(), entries.columns, problem_.window.start(row),
                        entry, std::min(end_entry, entries.count - kOverrun), x_.as<T>(),
                        entries.column_count, columns_are_checked},
                       out);
}

/// Fills `starts_` for as many short rows as a strip holds, and counts them.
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
    starts_[rows + 1] = static_cast<std::int32_t>(end - entry);
    begin = end;
  }
  return rows;
}

template <class T>
void Panel<T>::multiply(std::int64_t row, int rows, std::int64_t entry, Rows<T> out) {
  const int count = starts_[rows];
  const Strip<T> strip{
      read_values(entry, count), columns_.data(), &starts_[1], rows,
      problem_.rows.column_count <= kCachedVectorBytes / (width_ * std::int64_t{sizeof(T)})};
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
  std::fill_n(&staged_values_[count], kOverrun, T{});
  staged_x_[0] = {};  // what a strip of empty rows overruns into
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
void Panel<T>::run_kernel(const Strip<T>& strip, Rows<const T> x, Rows<T> out, std::int64_t width) {
  if (problem_.width > 1) return kernels_.times_matrix(strip, x, out, width);
  times_vector_({{starts_.data()},
                 strip.rows,
                 strip.values,
                 {columns_.data()},
                 0,
                 0,
                 strip.count(),
                 x.data,
                 INT32_MAX},
                out);
}

/// Leaves the strip's part of `order`, if there is one, in `indices_`.
template <class T>
const T* Panel<T>::read_values(std::int64_t entry, int count) {
  if (reads_values_ && entry + count + kOverrun <= problem_.rows.count) {
    return values_.as<T>() + entry;
  }
  std::fill_n(&staged_values_[count], kOverrun, T{});
  if (problem_.order.given()) {
    read_indices(problem_.order, entry, count, indices_.data());
    Transfers<T>::gather(values_, problem_.rows.count, indices_.data(), count, 1,
                         staged_values_.data());
  } else {
    Transfers<T>::read(moved(values_, entry * values_.row_stride), count, 1,
                       {staged_values_.data(), 1});
  }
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
