// A thread's scores in one step, and their gradient. Every pass computes them here, so that they
// have the bits that the saved peak was taken from.
#pragma once

#include "pair_attention/cuda/exact_tiles.cuh"

namespace warpfuse::pair_attention::exact {

enum class OwnSide : std::uint8_t { queries, keys };

/// A warp's rows of one side, with a bit for each that may have an entry to keep.
struct Span {
  int first;
  unsigned live;
};

/// Leaves out the keys that the mask hides from all queries.
template <class Problem>
__device__ __forceinline__ Span key_span(const Task<Problem>& task, const Origins& at, int first) {
  const int key = first + cuda::lane_index();
  const bool live =
      key < task.inputs.keys && (task.inputs.mask.row_stride != 0 || task.keeps(at, 0, key));
  return {first, __ballot_sync(cuda::kAllLanes, live)};
}

/// Leaves out the empty rows. Each lane holds one query's state.
template <class T>
struct QuerySpan : Span {
  __device__ __forceinline__ QuerySpan(const BackwardTask::States<T>& states, int first_query)
      : state(states.of(first_query + cuda::lane_index())) {
    first = first_query;
    live = __ballot_sync(cuda::kAllLanes, !state.empty());
  }

  RowState<T> state;
};

template <class Tiles, OwnSide Side>
class Scores {
  using T = typename Tiles::Value;
  using Cells = typename Tiles::Cells;
  static constexpr int kRows = Tiles::kRows;
  static constexpr bool kByKeys = Side == OwnSide::keys;
  static constexpr unsigned kWholeRow = (1U << kQuad) - 1;

 public:
  /// Reads the mask and the biases, for which the tiles need not have arrived.
  template <class Problem>
  __device__ __forceinline__ Scores(const Task<Problem>& task, const Origins& at, Span own,
                                    Span other)
      : inputs_(task.inputs) {
    const int row = own.first + Tiles::row_in_warp();
    const int column = other.first + lane_in_group() * kQuad;
    const auto place = [&](const Matrix& whole) {
      return (kByKeys ? whole.transposed() : whole).from(row, column);
    };
    const int rows = kByKeys ? inputs_.keys : inputs_.queries;
    const int columns = kByKeys ? inputs_.queries : inputs_.keys;
    cells_ = task.template bias_terms<T, kRows, kQuad>(at, {rows - row, columns - column}, place);

    const unsigned live_columns = other.live >> (lane_in_group() * kQuad) & kWholeRow;
    if (inputs_.mask.row_stride == 0) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) kept_ |= Tiles::is_live(own.live, i) ? 1U << (i * kQuad) : 0;
      kept_ *= live_columns;
      return;
    }
    const Matrix mask = place(Matrix(inputs_.mask, at.mask));
#pragma unroll 1
    for (int i = 0; i < kRows; ++i) {
      kept_ |= task.kept_among(mask.from(i, 0), {0, 1, 2, 3},
                               Tiles::is_live(own.live, i) ? live_columns : 0)
               << (i * kQuad);
    }
  }

  /// The scores, with -inf where they are masked.
  __device__ __forceinline__ Cells& scores(const typename Tiles::Own& own,
                                           const typename Tiles::Other& other) {
    add_products(own, other);
    cells_.each([&](int i, int j, T& score) { score = kept(i, j) ? score : kMinusInfinity<T>; });
    return cells_;
  }

  /// The probabilities, in place of the above.
  __device__ __forceinline__ const Cells& probabilities(const typename Tiles::Own& own,
                                                        const typename Tiles::Other& other,
                                                        RowState<T> of_lane) {
    add_products(own, other);
    for_each_query([&](int lane, const auto& for_each_key) {
      const RowState<T> state{cuda::shuffle(of_lane.peak, lane),
                              cuda::shuffle(of_lane.inverse_sum, lane), 0};
      for_each_key([&](int i, int j) {
        const T probability = state.probability(cells_.at[i][j]);
        cells_.at[i][j] = kept(i, j) ? probability : 0;
      });
    });
    return cells_;
  }

  /// After `probabilities`, from the tiles of grad and v.
  __device__ __forceinline__ const Cells& gradients(const typename Tiles::Own& own,
                                                    const typename Tiles::Other& other,
                                                    RowState<T> of_lane) {
    const Cells slopes = Tiles::dots(own, other, inputs_.width);
    for_each_query([&](int lane, const auto& for_each_key) {
      const T mean = cuda::shuffle(of_lane.mean_slope, lane);
      for_each_key([&](int i, int j) {
        cells_.at[i][j] = kept(i, j) ? cells_.at[i][j] * (slopes.at[i][j] - mean) : 0;
      });
    });
    return cells_;
  }

 private:
  [[nodiscard]] __device__ __forceinline__ bool kept(int i, int j) const {
    return (kept_ & 1U << (i * kQuad + j)) != 0;
  }

  __device__ __forceinline__ void add_products(const typename Tiles::Own& own,
                                               const typename Tiles::Other& other) {
    const Cells dots = Tiles::dots(own, other, inputs_.width);
    const auto scale = static_cast<T>(inputs_.scale);
    cells_.each([&](int i, int j, T& terms) { terms = fma(dots.at[i][j], scale, terms); });
  }

  /// Calls `f` with the lane that has a query's state, and a loop over that query's cells.
  template <class F>
  static __device__ __forceinline__ void for_each_query(const F& f) {
#pragma unroll
    for (int query = 0; query < (kByKeys ? kQuad : kRows); ++query) {
      f((kByKeys ? lane_in_group() * kQuad : Tiles::row_in_warp()) + query, [&](const auto& visit) {
#pragma unroll
        for (int key = 0; key < (kByKeys ? kRows : kQuad); ++key) {
          kByKeys ? visit(key, query) : visit(query, key);
        }
      });
    }
  }

  const Inputs& inputs_;
  Cells cells_;
  unsigned kept_ = 0;
};

/// Starts to bring a step's k and v, once the last step's are no longer in use.
template <class Tiles, class Shared>
__device__ __forceinline__ void stage_keys(Shared& shared, const Inputs& in, const Origins& at,
                                           Span keys) {
  __syncthreads();
  Tiles::stage_step(shared.k, {in.k, at.k}, keys.first, in.width, keys.live);
  Tiles::stage_step(shared.v, {in.v, at.v}, keys.first, in.width, keys.live);
}

}  // namespace warpfuse::pair_attention::exact
