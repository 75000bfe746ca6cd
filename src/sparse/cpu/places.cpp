#include "sparse/cpu/places.hpp"

namespace warpfuse::cpu::sparse {
namespace {

template <class From, class To>
void copy(const From* from, std::int64_t from_stride, To* to, std::int64_t to_stride,
          std::int64_t count) {
  if (from_stride == 1 && to_stride == 1) {
    for (std::int64_t i = 0; i < count; ++i) to[i] = static_cast<To>(from[i]);
  } else {
    for (std::int64_t i = 0; i < count; ++i) {
      to[i * to_stride] = static_cast<To>(from[i * from_stride]);
    }
  }
}

}  // namespace

void read_indices(const Indices& from, std::int64_t first, std::int64_t count, std::int64_t* to) {
  visit_index(from, [&]<class Index>(Tag<Index>) {
    copy(from.as<Index>() + first * from.stride, from.stride, to, 1, count);
  });
}

void write_indices(const std::int64_t* from, std::int64_t count, const Indices& to,
                   std::int64_t first) {
  const auto write = [&]<class Index>(Tag<Index>) {
    copy(from, 1, to.as<Index>() + first * to.stride, to.stride, count);
  };
  if (to.width == 2) return write(Tag<std::uint16_t>{});
  visit_index(to, write);
}

std::int64_t first_not_below(const Indices& indices, std::int64_t count, std::int64_t value) {
  // Not std::lower_bound, which is undefined for indices that turn out not to ascend.
  std::int64_t first = 0;
  for (std::int64_t last = count; first < last;) {
    const std::int64_t middle = first + (last - first) / 2;
    if (indices[middle] < value) {
      first = middle + 1;
    } else {
      last = middle;
    }
  }
  return first;
}

Places::Places(const Entries& entries, std::int64_t begin, std::int64_t end)
    : first(begin), entries_(entries), end_(end) {
  if (entries.format == Format::csr && begin > 0) {
    row_ = first_not_below(entries.rows.advanced(entries.rows.stride), entries.row_count, begin);
  }
}

/// Writes past each row's end, so that all short rows take the same branches.
template <class Index>
void Places::expand_rows() {
  const Index* starts = entries_.rows.as<Index>();
  const std::int64_t stride = entries_.rows.stride;
  const std::int64_t row_count = entries_.row_count;
  const std::int64_t begin = first;
  const std::int64_t length = count;
  std::int64_t row = row_;
  for (std::int64_t i = 0;; ++row) {
    const std::int64_t end =
        row < row_count ? clamped(starts[(row + 1) * stride] - begin, i, length) : length;
    do {
      std::fill_n(&rows[i], kOverrun, row);
      i += kOverrun;
    } while (i < end);
    i = end;
    if (end == length) break;
  }
  row_ = row;
}

bool Places::next() {
  first += count;
  count = std::min(kBlock, end_ - first);
  if (count <= 0) return false;
  if (entries_.format == Format::csr) {
    visit_index(entries_.rows, [&]<class Index>(Tag<Index>) { expand_rows<Index>(); });
  } else {
    read_indices(entries_.rows, first, count, rows.data());
  }
  if (entries_.columns.given()) read_indices(entries_.columns, first, count, columns.data());
  return true;
}

}  // namespace warpfuse::cpu::sparse
