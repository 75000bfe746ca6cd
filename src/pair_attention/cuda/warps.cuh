// The portable engine. A block is one team with one item: it copies each side while it works on the
// one before, and each warp multiplies its own rows.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/mma.cuh"
#include "cuda/warp.cuh"
#include "pair_attention/cuda/engine.cuh"

namespace warpfuse::pair_attention {

/// A word of padding keeps eight rows in different banks.
template <class Stored, Pass ThePass, int Width>
using WarpVariant =
    Variant<Stored, ThePass, Width, portable_tuning(ThePass, Width), 2 * Width + 16>;

/// Where a matrix's sides come from.
struct SidePlace {
  const char* matrices[2];
  const Record* records;
};

template <class Chosen>
class WarpEngine : public Sides<Chosen> {
  using Base = Sides<Chosen>;

 public:
  using Base::kPass, Base::kTuning, Base::kWidth, Base::kUnit;
  using typename Base::Address;
  using typename Base::Halves;
  using typename Base::Stored;
  using Tile = AnyTerms<Stored>;
  using Sums = float[kWidth / 8][4];

  __device__ __forceinline__ WarpEngine(const PassParams& params, const Item& item)
      : p_(params), item_(item) {
    if constexpr (kPass != Pass::bias) {
#pragma unroll 1
      for (int member = 0; member < item.members; ++member) {
        const Address side = Base::own_side(own(), first_held<Chosen>(item) + member);
        copy_side<kPass != Pass::forward>(side, p_.own, find(p_.own, member), item.own_tile);
      }
#pragma unroll
      for (int held = 0; held < kTuning.held; ++held) {
        if (threadIdx.x == 0)
          places()[held] = find(p_.other, max(held - first_held<Chosen>(item), 0));
      }
      __syncthreads();
    }
    if constexpr (kAhead) start_round();
    if constexpr (kPass != Pass::bias) fetch_first(terms, params, item, 0, true);
  }

  Tile terms;

  __device__ __forceinline__ Address own() const { return Base::own_set(0, 0); }
  __device__ __forceinline__ Address team_part(Address round) const {
    return Base::team_part(round, 0);
  }
  __device__ __forceinline__ Address take_own() const { return own(); }

  __device__ __forceinline__ ResultOffsets result_offsets(int /*held*/, int matrix) const {
    return p_.positions.offsets(matrix, p_.targets[0], p_.targets[1], p_.row_results);
  }

  __device__ __forceinline__ Address take_round() {
    if constexpr (!kAhead) {
      __syncthreads();
      start_round();
    }
    cuda::await_copies<0>(0);
    const Address round = Base::round((started_ - 1) % kTuning.stages);
    __syncthreads();
    if (kAhead && started_ < (kPass == Pass::bias ? item_.members : item_.tiles)) start_round();
    if (kPass != Pass::keys && p_.hides_keys) scrub(round);
    return round;
  }

  // Its products are finished when they return, and its barriers are in `take_round`.
  __device__ __forceinline__ void end_round() {}
  __device__ __forceinline__ void release_own() {}
  __device__ __forceinline__ void release_previous(bool /*now*/) {}
  __device__ __forceinline__ void await_turn() {}
  __device__ __forceinline__ void finished_square(int /*square*/, unsigned /*weight*/) {}
  __device__ __forceinline__ void commit_scores() {}
  __device__ __forceinline__ void await(const auto&... /*sums*/) {}
  __device__ __forceinline__ void look_ahead() {}

  __device__ __forceinline__ void start_scores(Scores& scores, Address a, Address b) const {
    for_each_element([&](int j, int e) { scores[j][e] = 0; });
#pragma unroll
    for (int word = 0; word < kWidth / 8; word += 2) {
      multiply<Stored, kRowWords>(scores, {a + word, a + word + 1}, {b + word, b + word + 1});
    }
  }

  __device__ __forceinline__ void start_scores(Scores& scores, Address a, Address b,
                                               Scores& slopes) const {
    start_scores(scores, a, b);
    start_scores(slopes, Base::second(a), Base::second(b));
  }

  __device__ __forceinline__ void add_records(Scores& scores, Halves a, Halves b) const {
    multiply<BFloat16, 1>(scores, a, b);
  }

  __device__ __forceinline__ void start_sums(Sums& sums, const Weights& weights, Address b) const {
#pragma unroll
    for (int k = 0; k < kTile / 16; ++k) {
#pragma unroll
      for (int j = 0; j < kWidth / 8; j += 2) {
        unsigned right[4];
        cuda::load_transposed(right, (b + (16 * k + cuda::lane_index() % 16) * kRowWords + j +
                                      cuda::lane_index() / 16) *
                                         kUnit);
        cuda::multiply_add<Stored>(sums[j], weights[k], right[0], right[1]);
        cuda::multiply_add<Stored>(sums[j + 1], weights[k], right[2], right[3]);
      }
    }
  }

  __device__ __forceinline__ void start_sums(Sums& sums, const Weights& weights, Address b,
                                             Sums& second_sums,
                                             const Weights& second_weights) const {
    start_sums(sums, weights, b);
    start_sums(second_sums, second_weights, Base::second(b));
  }

 private:
  static constexpr bool kAhead = kTuning.stages > 1;
  static constexpr int kRowWords = Chosen::kRowBytes / kUnit;

  /// Adds the product over 16 channels.
  template <class Element, int RowWords>
  static __device__ __forceinline__ void multiply(Scores& scores, Halves a, Halves b) {
    unsigned left[4];
    const int row = threadIdx.x / cuda::kWarp * 16 + cuda::lane_index() % 16;
    cuda::load_matrices(
        left, (a.first + cuda::lane_index() / 16 * (a.second - a.first) + row * RowWords) * kUnit);
#pragma unroll
    for (int j = 0; j < kSquares; j += 2) {
      unsigned right[4];
      const int column = 8 * j + cuda::lane_index() / 16 * 8 + cuda::lane_index() % 8;
      cuda::load_matrices(
          right, (b.first + cuda::lane_index() / 8 % 2 * (b.second - b.first) + column * RowWords) *
                     kUnit);
      cuda::multiply_add<Element>(scores[j], left, right[0], right[1]);
      cuda::multiply_add<Element>(scores[j + 1], left, right[2], right[3]);
    }
  }

  /// Of each member's other sides.
  __device__ __forceinline__ SidePlace* places() const {
    return Base::template at<SidePlace>(this->origin + Chosen::kLayout.end / kUnit);
  }

  __device__ __forceinline__ SidePlace find(const SideStacks& stacks, int member) const {
    const auto offsets =
        p_.positions.offsets(item_.matrix + member, stacks.first, stacks.second, stacks.records);
    return {{stacks.first.elements.as<char>() + 2 * offsets[0],
             stacks.second.elements.as<char>() + 2 * offsets[1]},
            records_in(stacks.records, offsets[2])};
  }

  /// A weight of 0 would not keep a hidden key's NaN out of a product.
  __device__ __forceinline__ void scrub(Address round) const {
    const int key = threadIdx.x % kTile;
    for_each_side([&](int held) {
      const Address side = Base::other_side(round, held);
      if (!is_hidden(*Base::template at<unsigned>(Base::records(side) + key))) return;
      uint4* row = Base::template at<uint4>(side + threadIdx.x * kRowWords);
#pragma unroll
      for (int word = 0; word < kWidth / 8; ++word) row[word] = {};
    });
    __syncthreads();
  }

  template <class F>
  __device__ __forceinline__ void for_each_side(const F& f) const {
#pragma unroll
    for (int held = 0; held < kTuning.held; ++held) {
      if (held == kTuning.held - 1 || held >= first_held<Chosen>(item_)) f(held);
    }
  }

  template <bool kWhole>
  __device__ __forceinline__ void copy_side(Address side, const SideStacks& stacks,
                                            const SidePlace& place, int tile) const {
    constexpr int kWords = kWidth / 8;
    constexpr int kRowsAtOnce = kTeam / kWords;
    const int word = threadIdx.x % kWords;
    const int bytes = min(max(2 * p_.width - word * kUnit, 0), kUnit);
    const int first = tile * kTile + threadIdx.x / kWords;
#pragma unroll
    for (int which = 0; which <= kWhole; ++which) {
      const std::int64_t stride = 2 * (which == 0 ? stacks.first : stacks.second).row_stride;
      const char* source = place.matrices[which] + first * stride + word * kUnit;
      const Address target = side + (which * kTile + threadIdx.x / kWords) * kRowWords + word;
      // A copy of no bytes reads nothing, wherever it points.
#pragma unroll
      for (int row = 0; row < kTile; row += kRowsAtOnce, source += kRowsAtOnce * stride) {
        cuda::copy_bytes_async((target + row * kRowWords) * kUnit, source,
                               first + row < stacks.length ? bytes : 0);
      }
    }
    if (kWhole && threadIdx.x < kTile) {
      cuda::copy_async((Base::records(side) + threadIdx.x) * kUnit,
                       place.records + tile * kTile + threadIdx.x, true);
    }
  }

  __device__ __forceinline__ void start_round() {
    const Address round = Base::round(started_ % kTuning.stages);
    if constexpr (kPass == Pass::bias) {
      static_assert(kTuning.held == 1);
      copy_side<true>(team_part(round), p_.own, find(p_.own, started_), item_.own_tile);
      copy_side<true>(round, p_.other, find(p_.other, started_), item_.other_tile);
    } else {
      for_each_side([&](int held) {
        copy_side<true>(Base::other_side(round, held), p_.other, places()[held], started_);
      });
    }
    cuda::commit_copies();
    ++started_;
  }

  const PassParams& p_;
  const Item& item_;
  int started_ = 0;  ///< rounds
};

template <class Chosen>
__global__ void __launch_bounds__(kTeam, portable_blocks(Chosen::kWidth))
attend_in_warps(const __grid_constant__ PassParams params) {
  Sides<Chosen>().write_constants();
  const Item item = params.work.item(blockIdx.x);
  cuda::await_predecessor();
  WarpEngine<Chosen> engine(params, item);
  run_pass(engine, params, item, 0);
}

template <class Stored>
void launch_in_warps(const Context& context, Pass pass, const PassParams& params) {
  const cuda::Launcher launch(context);
  visit_variant(pass, params.width, [&]<Pass ThePass, int Width> {
    using Chosen = WarpVariant<Stored, ThePass, Width>;
    constexpr int kBytes = Chosen::kLayout.end + Chosen::kTuning.held * sizeof(SidePlace);
    static_assert(kBytes <= 99 << 10);
    launch(attend_in_warps<Chosen>,
           {.blocks = params.work.items(), .shared_bytes = kBytes, .threads = kTeam}, params);
  });
}

}  // namespace warpfuse::pair_attention
