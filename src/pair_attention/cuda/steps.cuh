// The loops of the passes in which a team keeps its own sides, one for each member.
#pragma once

#include "pair_attention/cuda/pair_tile.cuh"
#include "pair_attention/cuda/stores.cuh"

namespace warpfuse::pair_attention {

/// Of a member's matrix in each of the targets, and in the row results.
using ResultOffsets = std::array<std::int64_t, 3>;

/// A short group takes the last places, so the same place always ends a round.
template <class Engine>
__device__ __forceinline__ int first_held(const Item& item) {
  return Engine::kTuning.held - item.members;
}

/// One tile of scores: where its sides are, and what it owes the loop.
template <class Engine>
struct Step {
  using Address = typename Engine::Address;
  static constexpr Refill kRefill = Engine::Tile::kRefill;

  Engine& engine;
  const PassParams& p;
  typename Engine::Tile& terms;
  Address round;
  Address own;
  Address other;
  int other_tile = 0;
  bool starts_round = false;
  bool ends_round = false;
  bool more_rounds = false;

  /// For the step's first products.
  template <class... Sums>
  __device__ __forceinline__ void await(Sums&... sums) const {
    engine.commit_scores();
    if constexpr (kRefill == Refill::from_round)
      terms.read(engine.team_part(round) * Engine::kUnit);
    engine.await(sums...);
    engine.release_previous(starts_round);
  }

  /// Turns q·k into powers of two. Every pass must get the same bits.
  __device__ __forceinline__ void add_terms(Scores& scores) const {
    terms.add_to(scores, p.log2_scale);
    if constexpr (kRefill == Refill::after_use) {
      if (ends_round) terms.fetch(p, more_rounds);
    }
  }

  /// Afterwards, where the keys are the other side: sets hidden scores to -inf, for NaN in q or k.
  __device__ __forceinline__ void hide(Scores& scores) const {
    for_each_element([&](int j, int e) {
      const Address record = engine.records(other) + 8 * j + thread_column() + e % 2;
      if (is_hidden(*engine.template at<unsigned>(record))) scores[j][e] = -INFINITY;
    });
    if constexpr (kRefill == Refill::after_use) {
      if (ends_round) return terms.hide_as_before(scores, p);
    }
    terms.hide(scores);
  }
};

/// Calls `f(held, step)`. The engine has fetched the first terms.
template <class Engine, class F>
__device__ __forceinline__ void for_each_step(Engine& engine, const PassParams& p, const Item& item,
                                              const F& f) {
  constexpr int kLast = Engine::kTuning.held - 1;
  const auto own = engine.take_own();
  const int first = cuda::uniform(first_held<Engine>(item));
#pragma unroll 1
  for (int tile = 0; tile < item.tiles; ++tile) {
    const auto round = engine.take_round();
    const bool more = tile + 1 < item.tiles;
#pragma unroll
    for (int held = 0; held <= kLast; ++held) {
      if (held < kLast && held < first) continue;
      f(held, Step<Engine>{engine, p, engine.terms, round, engine.own_side(own, held),
                           engine.other_side(round, held), tile, kLast == 0 || held == first,
                           held == kLast, more});
    }
    if constexpr (Engine::Tile::kRefill == Refill::after_round) engine.terms.fetch(p, more);
    engine.end_round();
  }
  engine.look_ahead();
}

/// Lets the own sides go, and calls `f(in_words, held, offsets, rows)` to write the results. A
/// place without a member has no rows.
template <class Engine, class F>
__device__ __forceinline__ void for_each_member(Engine& engine, const PassParams& p,
                                                const Item& item, const F& f) {
  constexpr int kHeld = Engine::kTuning.held;
  const int first = kHeld == 1 ? 0 : first_held<Engine>(item);
  ResultOffsets offsets[kHeld];
#pragma unroll
  for (int held = 0; held < kHeld; ++held) {
    offsets[held] = engine.result_offsets(max(held, first), item.matrix + max(held - first, 0));
  }
  engine.release_own();
  visit_flag(p.in_words, [&](auto in_words) {
#pragma unroll
    for (int held = 0; held < kHeld; ++held)
      f(in_words, held, offsets[held], held == kHeld - 1 || held >= first ? p.own.length : 0);
  });
}

}  // namespace warpfuse::pair_attention
