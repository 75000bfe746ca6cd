// Patterns and strided arrays for the Sparse tests.
#pragma once

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "strided_array.hpp"

namespace warpfuse::testing {

using sparse::Format;
using Integers = std::vector<std::int64_t>;

inline constexpr std::array kSparseDTypes{DType::f16, DType::bf16, DType::f32,
                                          DType::f64, DType::c64,  DType::c128};
inline constexpr std::array kFormats{Format::csr, Format::coo};

enum class Layout : std::uint8_t { by_rows, by_columns, unaligned, padded, spread, reversed };

/// An array in one of those layouts.
class Tensor : public StridedArray {
 public:
  Tensor(DType dtype, const Shape& shape, Device device, Layout layout = Layout::by_rows)
      : StridedArray(dtype, shape, strides_of(shape, layout), device,
                     layout == Layout::unaligned ? 1 : 0) {}

  void set(const Values& given) {
    values = given;
    StridedArray::set(given);
  }

  void set(const Integers& given) { set(Values(given.begin(), given.end())); }

  /// Small multiples of `unit`, and never 0. With 1, every order of adding gives the same sum.
  void draw(std::mt19937& random, double unit = 1) {
    const auto number = [&] { return std::array{-2, -1, 1, 2}[random() % 4] * unit; };
    Values drawn(view.size());
    for (auto& value : drawn)
      value = {number(), kind_of(view.dtype) == Kind::complex ? number() : 0};
    set(drawn);
  }

  /// Also checks that the gaps between elements are still poisoned.
  Values get() {
    EXPECT_TRUE(gaps_are_poisoned()) << "a gap was written";
    return StridedArray::get();
  }

  Integers integers() {
    Integers read;
    for (const auto value : get()) read.push_back(static_cast<std::int64_t>(value.real()));
    return read;
  }

  Values values;  ///< as last set

 private:
  static Strides strides_of(const Shape& shape, Layout layout) {
    const int last = shape.size() - 1;
    if (last < 0) return {};
    const int inner = layout == Layout::by_columns ? std::max(last - 1, 0) : last;
    Shape stored = shape;
    stored[inner] = shape[last];
    stored[last] = layout == Layout::padded ? shape[inner] / 8 * 8 + 8 : shape[inner];
    Strides strides = row_major_strides(stored);
    std::swap(strides[inner], strides[last]);
    for (std::int64_t& stride : strides) stride *= layout == Layout::spread ? 3 : 1;
    if (layout == Layout::reversed) strides[last] = -1;
    return strides;
  }
};

/// A pattern on the host. In CSR form its rows ascend, and row `row_count` is past the last.
struct Places {
  std::int64_t row_count = 0;
  std::int64_t column_count = 0;
  Integers rows{};
  Integers columns{};

  [[nodiscard]] std::int64_t size() const { return std::ssize(rows); }
  [[nodiscard]] bool holds(std::int64_t entry) const {
    return rows[entry] >= 0 && rows[entry] < row_count && columns[entry] >= 0 &&
           columns[entry] < column_count;
  }
  [[nodiscard]] Places transposed() const { return {column_count, row_count, columns, rows}; }

  [[nodiscard]] Integers starts() const {
    Integers starts(row_count + 1);
    for (const std::int64_t row : rows) {
      if (row < row_count) ++starts[row + 1];
    }
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    return starts;
  }

  [[nodiscard]] Places shuffled() const {
    Places other = *this;
    for (Integers* indices : {&other.rows, &other.columns}) {
      std::shuffle(indices->begin(), indices->end(), std::mt19937(7));
    }
    return other;
  }
};

/// Row r has `lengths[r % lengths.size()]` entries, in no order and with some duplicates. They lie
/// anywhere, or within `band` columns from the diagonal on.
inline Places with_rows(std::int64_t rows, std::int64_t columns, const Integers& lengths,
                        std::int64_t band = 0, unsigned seed = 1) {
  std::mt19937_64 random(seed);
  Places places{rows, columns};
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t i = 0; i < lengths[row % lengths.size()]; ++i) {
      const auto drawn = static_cast<std::int64_t>(random() % (band > 0 ? band : columns));
      places.rows.push_back(row);
      places.columns.push_back(band > 0 ? std::min(row + drawn, columns - 1) : drawn);
    }
  }
  return places;
}

struct Storage {
  Format format = Format::csr;
  DType rows = DType::i32;
  DType columns = rows;
  Layout layout = Layout::by_rows;
};

/// One pattern on a device, or a batch of several with equal sizes.
class StoredPattern {
 public:
  StoredPattern(const std::vector<Places>& batch, const Storage& storage, Device device)
      : rows(storage.rows,
             batched(batch,
                     storage.format == Format::csr ? batch[0].row_count + 1 : batch[0].size()),
             device, storage.layout),
        columns(storage.columns, batched(batch, batch[0].size()), device, storage.layout),
        pattern{storage.format, rows, columns, batch[0].row_count, batch[0].column_count, {}} {
    Values all_rows;
    Values all_columns;
    for (const Places& places : batch) {
      const Integers own = storage.format == Format::csr ? places.starts() : places.rows;
      all_rows.insert(all_rows.end(), own.begin(), own.end());
      all_columns.insert(all_columns.end(), places.columns.begin(), places.columns.end());
    }
    rows.set(all_rows);
    columns.set(all_columns);
  }

  Tensor rows;
  Tensor columns;
  sparse::Pattern pattern;

 private:
  static Shape batched(const std::vector<Places>& batch, std::int64_t length) {
    return batch.size() == 1 ? Shape{length} : Shape{std::ssize(batch), length};
  }
};

inline Shape joined(Shape batch, std::initializer_list<std::int64_t> own) {
  for (const std::int64_t size : own) batch.push_back(size);
  return batch;
}

/// Which of an operand's matrices serves a position of the `whole` batch.
inline std::int64_t matrix_at(const Shape& own, const Shape& whole, std::int64_t position) {
  std::int64_t matrix = 0;
  std::int64_t step = 1;
  for (int from_end = 1; from_end <= own.size(); ++from_end) {
    const std::int64_t size = own[own.size() - from_end];
    matrix += position % size * step;
    step *= size;
    position /= whole[whole.size() - from_end];
  }
  return matrix;
}

}  // namespace warpfuse::testing
