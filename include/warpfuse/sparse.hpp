// The Sparse family. docs/sparse.md defines each operator.
//
// Every function checks all its arguments before it writes anything. On a GPU it queues work on the
// context's stream and returns, except `survey`, which waits. Its namesake in `describe` gives the
// results to allocate.
#pragma once

#include <cstdint>
#include <optional>

#include "warpfuse/context.hpp"
#include "warpfuse/description.hpp"
#include "warpfuse/view.hpp"

namespace warpfuse::sparse {

enum class Format : std::uint8_t { csr, coo };

/// What is known of a pattern. The default knows nothing, which is true of any.
struct Survey {
  /// Every index is in range. The fields below count only with this.
  bool checked = false;
  bool rows_ascend = false;
  bool columns_ascend = false;
  /// No two entries share a place.
  bool distinct = false;
  /// Upper bounds on the entries of one row, and of one column.
  std::int64_t longest_row = 0;
  std::int64_t longest_column = 0;
  /// Bounds on column - row.
  std::int64_t lowest_diagonal = 0;
  std::int64_t highest_diagonal = 0;
};

/// Where a matrix's entries are. They may be in any order, and duplicates add. An entry that is out
/// of range, or past the end of the last row, is *padding* and is ignored.
struct Pattern {
  Format format = Format::csr;
  /// int32 or int64, as is `columns`. Without a survey, either may have leading batch axes.
  View rows;     ///< csr: where each row starts, and the last ends; coo: each entry's row
  View columns;  ///< each entry's column
  std::int64_t row_count = 0;
  std::int64_t column_count = 0;
  /// With one, results are repeatable to the bit. Without, a GPU may add with atomics.
  std::optional<Survey> survey;
};

inline Pattern csr(const View& indices, const View& indptr, std::int64_t rows,
                   std::int64_t columns) {
  return {Format::csr, indptr, indices, rows, columns, std::nullopt};
}

inline Pattern coo(const View& row, const View& col, std::int64_t rows, std::int64_t columns) {
  return {Format::coo, row, col, rows, columns, std::nullopt};
}

struct MatmulOptions {
  /// What `plan` wrote for this pattern and survey. The product A·x needs A's plan, Aᵀ·x needs
  /// Aᵀ's, and `x_first` swaps them. With a survey but no plan, the call makes one in scratch.
  std::optional<View> plan{};
  bool transpose = false;
  bool conjugate_data = false;
  bool conjugate_x = false;
  /// out = x @ A, and not A @ x.
  bool x_first = false;
};

struct SddmmOptions {
  bool conjugate_u = false;
  bool conjugate_v = false;
  /// The result's batch axes, if it sums over some of u's and v's: those that it lacks or has as 1.
  std::optional<Shape> batch{};
};

struct FromDenseOptions {
  Format format = Format::csr;
  /// Room for entries. The first that many are kept, and the rest is value 0 at index 0.
  std::int64_t nnz = 0;
  DType index_dtype = DType::i32;
};

/// Waits for the stream. Throws IndexError or ValueError if the pattern has any padding.
Survey survey(const Context& context, const Pattern& pattern);

/// Prepares products with a surveyed pattern, or with its transpose. `storage` is aligned to 16
/// bytes. It holds no addresses and no values, and serves on any device.
void plan(const Context& context, const Pattern& pattern, bool transpose, const View& storage);

/// out = A @ x, where `data` [..., nnz] holds A's values, with NumPy's rules for vectors and
/// batches.
void matmul(const Context& context, const Pattern& pattern, const View& data, const View& x,
            const View& out, const MatmulOptions& options = {});

/// out[..., e] = Σ u[..., row(e), k]·v[..., column(e), k]. A vector counts as one column.
void sddmm(const Context& context, const Pattern& pattern, const View& u, const View& v,
           const View& out, const SddmmOptions& options = {});

/// Entries from `count` on are padding too. It has one integer for each matrix of the batch.
void to_dense(const Context& context, const Pattern& pattern, const View& data, const View& out,
              const std::optional<View>& count = {});

/// out[..., e] = dense[..., row(e), column(e)], and 0 for padding: the transpose of `to_dense`.
void pick(const Context& context, const Pattern& pattern, const View& dense, const View& out,
          const std::optional<View>& count = {});

/// The elements that are not 0, in row-major order. `count` gets how many there are, kept or not.
void from_dense(const Context& context, const View& dense, const View& data, const View& rows,
                const View& columns, const View& count, const FromDenseOptions& options);

/// The row of each entry of a CSR pattern, and 0 for those past the last row.
void expand_rows(const Context& context, const Pattern& pattern, const View& out);

/// The CSR pattern of A, or of Aᵀ. Its entry e is A's entry order[e]. A row keeps its entries'
/// order, duplicates stay, and padding goes past the last row, with column 0.
void compress(const Context& context, const Pattern& pattern, bool transpose, const View& indptr,
              const View& indices, const View& order);

// Scratch depends on strides and alignment, so give the views that the call will get. An absent
// result is taken to be row-major and aligned to 16 bytes, and so is null data.
namespace describe {

/// It has no result to allocate.
Description survey(const Pattern& pattern);
Description plan(const Pattern& pattern, bool transpose);
Description matmul(const Pattern& pattern, const View& data, const View& x,
                   const std::optional<View>& out = {}, const MatmulOptions& options = {});
Description sddmm(const Pattern& pattern, const View& u, const View& v,
                  const SddmmOptions& options = {});
Description to_dense(const Pattern& pattern, const View& data,
                     const std::optional<View>& count = {});
Description pick(const Pattern& pattern, const View& dense, const std::optional<View>& count = {});
Description from_dense(const View& dense, const FromDenseOptions& options);
Description expand_rows(const Pattern& pattern);
Description compress(const Pattern& pattern, bool transpose);

}  // namespace describe
}  // namespace warpfuse::sparse
