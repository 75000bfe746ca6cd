// The launches that the Sparse problems share.
#pragma once

#include "core/scratch.hpp"
#include "sparse/cuda/schedule.hpp"

namespace warpfuse::sparse_family {

void run(const Context& context, const Copy& copy);

/// `batch` has `dense` as kOut.
void fill_with_zeros(const Context& context, const Dense& dense, std::int64_t rows,
                     std::int64_t columns, const Loop& batch);

/// Makes the copy, if there is one, and points `operand` at it until the end of the scope.
class StagedCopy {
 public:
  StagedCopy(const Context& context, const Staging& staging, Operand& operand)
      : scratch_(context, staging.bytes) {
    if (staging.bytes == 0) return;
    Copy copy = staging.copy;
    operand.data = copy.to.data = scratch_.as();
    run(context, copy);
  }

 private:
  Scratch scratch_;
};

/// One launch of a product by rows.
struct RowPass {
  const RowSchedule& plan;
  const Cut* cuts;
  int cuts_per_share;
  void* pieces;
  std::int64_t first_panel;
  std::int64_t panels;
  /// Where the terms that this pass gathers start. Later passes add to out.
  std::int64_t first_term = 0;
};

void multiply_vector(const Context& context, const RowPass& pass);
void multiply_matrix(const Context& context, const RowPass& pass);
void multiply_vector_by_teams(const Context& context, const RowSchedule& plan);
void multiply_matrix_by_teams(const Context& context, const RowSchedule& plan);
void join_pieces(const Context& context, const RowPass& pass);

/// terms[i] = the value of the caller's entry first + i, times its element of x.
void make_terms(const Context& context, const RowProduct& product, std::int64_t first,
                std::int64_t count, void* terms);

}  // namespace warpfuse::sparse_family
