// What the exact kernels are given, and how they find their matrices in it.
#pragma once

#include <algorithm>
#include <limits>

#include "core/raw_element.hpp"
#include "core/softmax_state.hpp"
#include "cuda/launch.cuh"
#include "pair_attention/cuda/exact_patches.cuh"
#include "pair_attention/problems.hpp"

namespace warpfuse::pair_attention::exact {

/// Where one position's inputs start.
struct Origins {
  std::int64_t q = 0;
  std::int64_t k = 0;
  std::int64_t v = 0;
  std::int64_t mask = 0;
  std::int64_t first_bias = 0;
  std::int64_t second_bias = 0;
};

template <class Problem>
struct Task : Problem {
  /// The positions along `inner` are neighbours.
  explicit Task(const Problem& problem, AxisBits inner = kAllAxes)
      : Problem(problem),
        positions(problem.inputs.batch, inner, kAllAxes),
        matrices(problem.inputs.matrices()),
        mask_bytes(itemsize(problem.inputs.mask.elements.dtype)),
        mask_bits(significant_bits(problem.inputs.mask.elements.dtype)) {}

  [[nodiscard]] __device__ Matrix matrix(const Stack& stack, std::int64_t position) const {
    return {stack, positions.offset(stack, position)};
  }

  [[nodiscard]] __device__ Origins origins(std::int64_t position) const {
    const Inputs& in = this->inputs;
    Origins at;
    positions.for_each_axis(position, [&](int axis, std::int64_t index) {
      at.q += index * in.q.steps[axis];
      at.k += index * in.k.steps[axis];
      at.v += index * in.v.steps[axis];
      at.mask += index * in.mask.steps[axis];
      at.first_bias += index * in.biases[0].steps[axis];
      at.second_bias += index * in.biases[1].steps[axis];
    });
    return at;
  }

  /// Bit n says whether the mask keeps `columns[n]` of a row. Only those in `asked` are read.
  template <int N>
  [[nodiscard]] __device__ __forceinline__ unsigned kept_among(const Matrix& row,
                                                               const int (&columns)[N],
                                                               unsigned asked) const {
    unsigned kept = 0;
    visit_unsigned(mask_bytes, [&]<class Bits>(Tag<Bits>) {
      Bits elements[N];
#pragma unroll
      for (int n = 0; n < N; ++n) {
        elements[n] = (asked >> n & 1U) != 0 ? *row.address<Bits>(0, columns[n]) : Bits{0};
      }
#pragma unroll
      for (int n = 0; n < N; ++n)
        kept |= (elements[n] & static_cast<Bits>(mask_bits)) != 0 ? 1U << n : 0;
    });
    return kept;
  }

  [[nodiscard]] __device__ __forceinline__ bool keeps(const Origins& at, int query, int key) const {
    const Stack& mask = this->inputs.mask;
    return !mask.given() || kept_among(Matrix(mask, at.mask).from(query, 0), {key}, 1) != 0;
  }

  /// The sum of the biases, over the patch that `place(bias)` leads to.
  template <class T, int Rows, int Columns, class Place>
  [[nodiscard]] __device__ __forceinline__ Patch<T, Rows, Columns> bias_terms(
      const Origins& at, Extent left, const Place& place) const {
    const Stack* biases = this->inputs.biases;
    Patch<T, Rows, Columns> terms{};
#pragma unroll 1
    for (int i = 0; i < kMaxBiases && biases[i].given(); ++i) {
      terms += load_patch<T, Rows, Columns>(
          place(Matrix(biases[i], i == 0 ? at.first_bias : at.second_bias)), left);
    }
    return terms;
  }

  Positions<> positions;
  std::int64_t matrices;
  int mask_bytes;
  std::uint64_t mask_bits;
};

/// What the backward pass needs of a query's softmax.
template <class T>
struct RowState {
  T peak;
  T inverse_sum;  ///< 0 if the row is empty
  T mean_slope;   ///< Σ grad·out

  [[nodiscard]] __device__ bool empty() const { return inverse_sum == 0; }
  [[nodiscard]] __device__ T probability(T score) const {
    return exp_below(score, peak) * inverse_sum;
  }
};

struct BackwardTask : Task<Backward> {
  BackwardTask(const Backward& problem, const Stack& mean_slopes, AxisBits inner = kAllAxes)
      : Task(problem, inner), mean_slopes(mean_slopes) {}

  /// Where one position's row states are.
  template <class T>
  class States {
   public:
    __device__ States(const BackwardTask& task, std::int64_t position)
        : task_(task),
          saved_(task.matrix(task.state, position)),
          mean_slopes_(task.matrix(task.mean_slopes, position).template address<T>()) {}

    /// A query past the last is empty.
    [[nodiscard]] __device__ RowState<T> of(int query) const {
      if (query >= task_.inputs.queries) return {};
      const T peak = saved_.elements.apply_signs(*saved_.address<T>(query, 0));
      const T sum = saved_.elements.apply_signs(*saved_.address<T>(query, 1));
      return {peak, sum == 0 ? 0 : 1 / sum, mean_slopes_[query]};
    }

   private:
    const BackwardTask& task_;
    Matrix saved_;
    const T* mean_slopes_;
  };

  /// A dense column for each position, which the first pass fills.
  Stack mean_slopes;
};

/// Each matrix of a bias's gradient is the sum of `terms` neighbouring positions' matrices. A part
/// adds up some of them, and has a copy of the gradient to itself.
struct BiasTask : BackwardTask {
  struct Share {
    std::int64_t first;  ///< position
    std::int64_t end;
    std::int64_t part;
  };

  /// Of all parts' matrices.
  [[nodiscard]] __device__ Share share(std::int64_t number) const {
    const auto [part, own] = own_matrices.divide(number);
    const std::int64_t first = part * terms_per_part;
    return {own * terms + first, own * terms + std::min(first + terms_per_part, terms), part};
  }

  [[nodiscard]] __device__ Matrix target_of(const Share& share) const {
    return {target, positions.offset(target, share.first) + share.part * part_stride};
  }

  Stack target;
  std::int64_t part_stride;
  std::int64_t terms;
  std::int64_t terms_per_part;
  Divisor own_matrices;
  std::int64_t shares;
};

template <class T>
__device__ __forceinline__ void save_state(const Matrix& row, T peak, T sum) {
  *row.address<T>(0, 0) = row.elements.apply_signs(peak);
  *row.address<T>(0, 1) = row.elements.apply_signs(sum);
}

/// A kernel's parameters: each of `count` matrices has several items of work.
template <class AnyTask>
struct Items {
  Items(const AnyTask& task, std::int64_t matrices, std::int64_t each)
      : task(task), per_matrix(each), count(matrices * each) {}

  /// Blocks loop, so that there may be more items than a grid has blocks.
  [[nodiscard]] std::int64_t blocks(int per_block = 1) const {
    return std::min<std::int64_t>(ceil_div(count, per_block), std::numeric_limits<int>::max());
  }

  AnyTask task;
  Divisor per_matrix;
  std::int64_t count;
};

template <class F>
void visit_computing_type(const Inputs& inputs, const F& f) {
  if (inputs.dtype() == DType::f64) return f(Tag<double>{});
  f(Tag<float>{});
}

// Blocks take tiles of the scores.

void attend_in_tiles(const cuda::Launcher& launch, const Task<Forward>& task);
/// If the task has a target, in the computing dtype, this sums that bias's gradient too.
void differentiate_queries_in_tiles(const cuda::Launcher& launch, const BiasTask& task);
std::int64_t query_tiles(const Inputs& inputs);
void differentiate_keys_in_tiles(const cuda::Launcher& launch, const BackwardTask& task);
void sum_bias_gradient_in_tiles(const cuda::Launcher& launch, const BiasTask& task);
/// For each share.
double bias_gradient_blocks_in_tiles(const Inputs& inputs);

// A few lanes take each row.

void find_mean_slopes(const cuda::Launcher& launch, const BackwardTask& task);
void attend_in_teams(const cuda::Launcher& launch, const Task<Forward>& task);
void differentiate_in_teams(const cuda::Launcher& launch, const BackwardTask& task);
void sum_bias_gradient_in_teams(const cuda::Launcher& launch, const BiasTask& task);
double bias_gradient_blocks_in_teams(const Inputs& inputs);

}  // namespace warpfuse::pair_attention::exact
