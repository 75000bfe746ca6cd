// Multiplies rows of a sparse matrix by a few neighbouring columns of x, a strip at a time.
#pragma once

#include <array>
#include <cstdint>

#include "core/accumulator.hpp"
#include "cpu/cache.hpp"
#include "sparse/cpu/kernels.hpp"
#include "sparse/cpu/tasks.hpp"

namespace warpfuse::cpu::sparse {

inline constexpr std::int64_t kPanelWidth = 256;
/// The most terms that are added one by one before their sum moves to a double.
inline constexpr int kLongestSerialSum = 256;

/// One thread's buffers, for one panel of one product of the batch.
template <class T>
class Panel {
 public:
  /// x has no lazy signs.
  Panel(const RowProduct& problem, const Offsets& offsets, std::int64_t first_column);

  [[nodiscard]] std::int64_t width() const { return width_; }

  /// Writes rows [row, end_row), whose entries are [entry, end_entry).
  void write_rows(std::int64_t row, std::int64_t end_row, std::int64_t entry,
                  std::int64_t end_entry);

  /// Sums entries [entry, end_entry) of one row. Error does not grow with their number.
  void sum_entries(std::int64_t row, std::int64_t entry, std::int64_t end_entry, Wide<T>* sums);

  void write_sums(std::int64_t row, const Wide<T>* sums);

 private:
  static constexpr int kMostEntries = Strip<T>::kMostEntries;
  static constexpr std::int64_t kTileLength = (32 << 10) / sizeof(T);
  static constexpr int kOverrun = VectorProduct<T>::kOverrun;

  [[nodiscard]] std::int64_t multiply_in_place(std::int64_t row, const Indices& starts,
                                               std::int64_t rows, std::int64_t entry,
                                               std::int64_t end_entry, bool columns_are_checked,
                                               Rows<T> out) const;
  [[nodiscard]] bool multiplies_in_place() const;
  [[nodiscard]] bool check_columns_ahead(std::int64_t entry, std::int64_t end_entry) const;
  template <class Index>
  int take_rows(std::int64_t row, std::int64_t most, std::int64_t entry, std::int64_t end_entry);
  void multiply(std::int64_t row, int rows, std::int64_t entry, Rows<T> out);
  void multiply_gathered(Strip<T> strip, Rows<T> out);
  void run_kernel(const Strip<T>& strip, Rows<const T> x, Rows<T> out, std::int64_t width);
  const T* read_values(std::int64_t entry, int count);
  void read_columns(std::int64_t row, std::int64_t entry, int count);

  const RowProduct& problem_;
  const MatrixKernels<T>& kernels_;
  TimesVector<T> times_vector_;
  Dense values_;
  Dense x_;
  Dense out_;
  std::int64_t width_;
  /// The most entries that are summed in T.
  int longest_sum_;
  /// Whether kernels can read these where they lie.
  bool reads_x_;
  bool reads_values_;

  std::array<std::int32_t, Strip<T>::kMostRows + 1> starts_;
  alignas(kCacheLine) std::array<std::uint32_t, kMostEntries + Strip<T>::kLookAhead> columns_;
  alignas(kCacheLine) std::array<std::int64_t, kMostEntries> indices_;
  alignas(kCacheLine) std::array<T, kMostEntries + kOverrun> staged_values_;
  alignas(kCacheLine) std::array<T, kTileLength> staged_x_;
  alignas(kCacheLine) std::array<T, kTileLength> staged_out_;
};

}  // namespace warpfuse::cpu::sparse
