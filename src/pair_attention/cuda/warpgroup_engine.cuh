// A team's engine on Hopper. Teams take turns at their exponentials, while the others multiply.
// Left to themselves they fall into step, and then all wait for the same unit.
#pragma once

#include "cuda/warpgroup.cuh"
#include "pair_attention/cuda/rings.cuh"

namespace warpfuse::pair_attention {

#if __CUDA_ARCH__ >= 900

template <class Chosen>
class WarpgroupEngine : public Rings<Chosen> {
  using Base = Rings<Chosen>;
  using Base::control, Base::kBoxBytes, Base::kLineBytes, Base::other_, Base::own_;

 public:
  using Base::kUnit, Base::kWidth, Base::kTuning;
  using typename Base::Address;
  using typename Base::Halves;
  using typename Base::Stored;
  using Tile = std::conditional_t<kTuning.streams_bias,
                                  StreamedTerms<Stored, Base::kPass == Pass::keys>, PreparedTerms>;

  Tile terms;

  __device__ __forceinline__ WarpgroupEngine(const PassParams& p, int team)
      : p_(p), team_(team), ready_(cuda::uniform(Base::scrubs(p) ? kTuning.stages : 0)) {
    if (team == kTuning.teams - 1) give_turn(0);
    look_ahead();
  }

  [[nodiscard]] __device__ __forceinline__ bool has_item() const {
    return index_ < p_.work.items();
  }
  [[nodiscard]] __device__ __forceinline__ Item item() const { return item_; }

  /// The next item's first terms arrive while this one's results are written.
  __device__ __forceinline__ void look_ahead() {
    index_ += gridDim.x;
    item_ = p_.work.item(index_);
    if constexpr (Base::kPass != Pass::bias)
      fetch_first(terms, p_, item_, team_, has_item() && team_ < item_.teams);
  }

  /// The last turn that was given must be taken.
  __device__ __forceinline__ ~WarpgroupEngine() {
    if (team_ == 0) await_turn();
  }

  __device__ __forceinline__ Address own() const { return Base::own_set(own_.slot, team_); }
  __device__ __forceinline__ Address team_part(Address round) const {
    return Base::team_part(round, team_);
  }

  __device__ __forceinline__ Address take_own() {
    control().own_filled[own_.slot].await(own_.lap);
    return own();
  }

  __device__ __forceinline__ ResultOffsets result_offsets(int held, int /*matrix*/) const {
    return control().offsets[own_.slot][held];
  }

  __device__ __forceinline__ void release_own() {
    control().own_emptied[own_.slot].arrive();
    own_.advance();
  }

  __device__ __forceinline__ Address take_round() {
    (&control().filled[0] + ready_)[other_.slot].await(other_.lap);
    return Base::round(other_.slot);
  }

  __device__ __forceinline__ void end_round() {
    previous_ = other_.slot;
    other_.advance();
  }

  __device__ __forceinline__ void release_previous(bool now) {
    control().emptied[previous_].arrive_if(now);
  }

  /// For a team that an item has no tile for.
  __device__ __forceinline__ void sit_out(const Item& item) {
    constexpr bool kBias = Base::kPass == Pass::bias;
    if constexpr (!kBias) {
      take_own();
      release_own();
    }
#pragma unroll 1
    for (int rounds = Base::rounds_of(item); rounds > 0; --rounds) {
      take_round();
      if (!kBias) release_previous(true);
      end_round();
      if (kBias) release_previous(true);
#pragma unroll 1
      for (int i = 0; i < Base::sides_of(item); ++i) {
        await_turn();
        give_turn(0);
      }
    }
    look_ahead();
  }

  __device__ __forceinline__ void await_turn() const { cuda::sync_at<2 * kTeam>(1 + team_); }

  /// `weight` is positive. It keeps the compiler from giving the turn away any earlier.
  __device__ __forceinline__ void finished_square(int square, unsigned weight) const {
    if (square == kLastSquareOfTurn) give_turn(weight >> 31U);
  }

  __device__ __forceinline__ void commit_scores() const { cuda::commit_products(); }

  template <class... Sums>
  __device__ __forceinline__ void await(Sums&... sums) const {
    cuda::await_products<0>();
    (cuda::pin(sums), ...);
  }

  /// `slopes`, if given, get the product of the sides' second matrices.
  template <class... Slopes>
  __device__ __forceinline__ void start_scores(Scores& scores, Address a, Address b,
                                               Slopes&... slopes) const {
    if constexpr (kTuning.drains) cuda::await_products<0>();
    cuda::forget(scores);
    (cuda::forget(slopes), ...);
    cuda::begin_products();
    start_channels(scores, a, b);
    (start_channels(slopes, Base::second(a), Base::second(b)), ...);
  }

  __device__ __forceinline__ void add_records(Scores& scores, Halves a, Halves b) const {
    cuda::start_product<BFloat16, false, false>(scores, of_halves(a), of_halves(b), true);
  }

  using Sums = float[kWidth / 8][4];

  __device__ __forceinline__ void start_sums(Sums& sums, const Weights& weights, Address b) const {
    cuda::begin_products();
    start_tile(sums, weights, b);
    cuda::commit_products();
  }

  /// With both matrices of a side.
  __device__ __forceinline__ void start_sums(Sums& sums, const Weights& weights, Address b,
                                             Sums& second_sums,
                                             const Weights& second_weights) const {
    cuda::begin_products();
    start_tile(sums, weights, b);
    start_tile(second_sums, second_weights, Base::second(b));
    cuda::commit_products();
  }

 private:
  /// The next team needs a while to get going. Earlier squares time alike, and later ones worse.
  static constexpr int kLastSquareOfTurn = 4;

  __device__ __forceinline__ void give_turn(unsigned zero) const {
    const int next = team_ + 1 == kTuning.teams ? 0 : team_ + 1;
    cuda::arrive_at<2 * kTeam>(1 + next + zero);
  }

  /// Adds to the low word alone, which holds the address.
  static __device__ __forceinline__ std::uint64_t moved(std::uint64_t descriptor, unsigned by) {
    return descriptor >> 32U << 32U | (static_cast<unsigned>(descriptor) + by);
  }

  static __device__ __forceinline__ std::uint64_t of_matrix(Address address) {
    return moved(cuda::matrix_descriptor<kLineBytes>(0, kBoxBytes), address);
  }

  static __device__ __forceinline__ std::uint64_t of_halves(Halves halves) {
    return cuda::halves_descriptor(halves.first, halves.second);
  }

  __device__ __forceinline__ void start_channels(Scores& scores, Address a, Address b) const {
#pragma unroll
    for (int byte = 0; byte < 2 * kWidth; byte += 32) {
      const int place = (byte / kLineBytes * kBoxBytes + byte % kLineBytes) / kUnit;
      cuda::start_product<Stored, false, false>(scores, of_matrix(a + place), of_matrix(b + place),
                                                byte > 0);
    }
  }

  __device__ __forceinline__ void start_tile(Sums& sums, const Weights& weights, Address b) const {
#pragma unroll
    for (int k = 0; k < kTile / 16; ++k) {
      cuda::start_product<Stored, true>(sums, weights[k],
                                        of_matrix(b + 16 * k * kLineBytes / kUnit), true);
    }
  }

  const PassParams& p_;
  int team_;
  int index_ = static_cast<int>(blockIdx.x - gridDim.x);
  Item item_;
  int ready_;  ///< how far past `filled` the barriers are that it waits for
  int previous_ = kTuning.stages;
};

#endif

}  // namespace warpfuse::pair_attention
