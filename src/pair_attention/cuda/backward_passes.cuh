// The backward passes. Each gradient adds up along another axis, so each pass recomputes the
// weights and keeps its sums in registers. None needs atomics, or memory for the scores.
#pragma once

#include "pair_attention/cuda/steps.cuh"

namespace warpfuse::pair_attention {

__device__ __forceinline__ float min_or_nan(float a, float b) {
  asm volatile("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

/// Finds one tile's weights, and the gradient of its scores. Calls `use(square, weights, slopes)`
/// with each square's, where the slopes are still to be multiplied by the weights.
template <class Engine, class Use>
__device__ __forceinline__ void find_slopes(const Step<Engine>& step, const Use& use) {
  Engine& engine = step.engine;
  const auto own = step.own;
  const auto other = step.other;
  constexpr bool kOwnKeys = Engine::kPass == Pass::keys;
  const auto records = engine.records(kOwnKeys ? other : own);
  const WildQuery* wild_queries = engine.template at<WildQuery>(records);
  const bool wild = __any_sync(cuda::kAllLanes, wild_queries->mark != 0);
  const auto queries = engine.of_queries(wild ? engine.constant(kZeros) : records);

  Scores scores;
  Scores slopes;
  float minus_dots[2]{};
  engine.start_scores(scores, own, other, slopes);
  if constexpr (kOwnKeys) {
    engine.add_records(scores, engine.of_keys(own), queries);
    engine.add_records(slopes, engine.of_pickers(), queries);
  } else {
    engine.add_records(scores, queries, engine.of_keys(other));
#pragma unroll
    for (int half = 0; half < 2; ++half)
      minus_dots[half] = minus_dot(engine.template at<Record>(records)[thread_row(half)]);
  }
  step.await(scores, slopes);

  step.add_terms(scores);
  engine.await_turn();
  if (__builtin_expect(wild, 0)) {
    for_each_element([&](int j, int e) {
      const WildQuery query =
          wild_queries[kOwnKeys ? 8 * j + thread_column() + e % 2 : thread_row(e / 2)];
      float& score = scores[j][e];
      const bool weightless = (score == -INFINITY) | (query.log2_sum == INFINITY);
      score = min_or_nan(score - query.peak - query.log2_sum, 0);
      slopes[j][e] -= query.dot;
      if (weightless) score = -INFINITY, slopes[j][e] = 0;
    });
    minus_dots[0] = minus_dots[1] = 0;
  }

  unsigned so_far = 0;
#pragma unroll
  for (int j = 0; j < kSquares; ++j) {
#pragma unroll
    for (int e = 0; e < 4; ++e) {
      scores[j][e] = fast_exp2(scores[j][e]);
      so_far |= __float_as_uint(scores[j][e]);
      if (!kOwnKeys) slopes[j][e] += minus_dots[e / 2];
    }
    use(j, scores[j], slopes[j]);
    engine.finished_square(j, so_far);
  }
}

__device__ __forceinline__ void write_key_sums(const Stack& stack, const Destination& to,
                                               const float (&parts)[2], const bool (&hidden)[2]) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float sum = row_sum(parts[half]);
    const int row = to.row + thread_row(half);
    if (row < to.rows && thread_column() == 0)
      stack.elements.as<float>()[to.offset + row] = hidden[half] ? 0 : sum;
  }
}

/// That of a bias that no matrices share is the scores' own, so it needs no pass.
template <class Engine>
__device__ __forceinline__ void write_bias_gradient(const Step<Engine>& step, int own_tile,
                                                    const Weights& rounded) {
  const PassParams& p = step.p;
  const Stack& target = p.targets[1];
  if (!target.given()) return;
  const int column = step.other_tile * kTile;
  const Destination to{step.engine.result_offsets(0, 0)[1] + column * target.column_stride,
                       own_tile * kTile, p.own.length, p.other.length - column};
  visit_flag(p.streamed_gradient_in_words, [&](auto in_words) {
    write_pairs<typename Engine::Stored, kSquares>(
        in_words, target, to, [&](int j, int half) { return rounded[j / 2][j % 2 * 2 + half]; });
  });
}

/// The passes for q, and for k and v.
template <class Engine>
__device__ __forceinline__ void differentiate_rows(Engine& engine, const PassParams& p,
                                                   const Item& item, int own_tile) {
  using Stored = typename Engine::Stored;
  constexpr int kHeld = Engine::kTuning.held;
  constexpr bool kOwnKeys = Engine::kPass == Pass::keys;
  float sums[kHeld][1 + kOwnKeys][Engine::kWidth / 8][4]{};
  float key_sums[kHeld][2]{};

  for_each_step(engine, p, item, [&](int held, const Step<Engine>& step) {
    Weights rounded[1 + kOwnKeys];
    Scores products;
    find_slopes(step, [&](int j, const float(&weights)[4], const float(&slopes)[4]) {
#pragma unroll
      for (int e = 0; e < 4; ++e) products[j][e] = weights[e] * slopes[e];
      round_square<Stored>(rounded[0], j, products[j]);
      if constexpr (kOwnKeys) round_square<Stored>(rounded[1], j, weights);
    });
    if constexpr (kOwnKeys) {
      engine.start_sums(sums[held][0], rounded[0], step.other, sums[held][1], rounded[1]);
      if (__builtin_expect(p.row_results.given(), 0)) {
        for_each_element([&](int j, int e) { key_sums[held][e / 2] += products[j][e]; });
      }
    } else {
      if constexpr (Engine::kTuning.streams_bias) write_bias_gradient(step, own_tile, rounded[0]);
      engine.start_sums(sums[held][0], rounded[0], step.other);
    }
  });

#pragma unroll
  for (int i = 0; i < kHeld * (1 + kOwnKeys); ++i) engine.await(sums[i % kHeld][i / kHeld]);
  // A hidden key's sums may be anything.
  bool hidden[kHeld][2]{};
#pragma unroll
  for (int i = 0; kOwnKeys && i < 2 * kHeld; ++i) {
    const auto side =
        engine.own_side(engine.own(), kHeld == 1 ? 0 : max(i / 2, first_held<Engine>(item)));
    hidden[i / 2][i % 2] =
        is_hidden(*engine.template at<unsigned>(engine.records(side) + thread_row(i % 2)));
  }
  for_each_member(
      engine, p, item, [&](auto in_words, int held, const ResultOffsets& offsets, int length) {
        const auto to = [&](int i) {
          return Destination{offsets[i], own_tile * kTile, length, p.width};
        };
        write_tile<Stored>(in_words, p.targets[0], to(0), sums[held][0], {p.scale, p.scale},
                           hidden[held]);
        if constexpr (kOwnKeys) {
          write_tile<Stored>(in_words, p.targets[1], to(1), sums[held][1], {1, 1}, hidden[held]);
          if (p.row_results.given())
            write_key_sums(p.row_results, to(2), key_sums[held], hidden[held]);
        }
      });
}

/// The bias's pass: a team adds up a few tiles over all the members.
template <class Engine>
__device__ __forceinline__ void differentiate_bias(Engine& engine, const PassParams& p,
                                                   const Item& item, int own_tile) {
  constexpr int kHeld = Engine::kTuning.held;
  const int tiles = cuda::uniform(item.tiles);
  // Members that have terms of their own each make a stretch.
  const int stretch = p.members_share_terms ? item.members : 1;
  Scores sums[kHeld]{};
#pragma unroll 1
  for (int matrix = item.matrix; matrix < item.matrix + item.members; matrix += stretch) {
    typename Engine::Tile terms[kHeld];
#pragma unroll
    for (int held = 0; held < kHeld; ++held) {
      terms[held].aim(p, matrix, p.positions.offset(p.prepared, matrix), own_tile,
                      item.other_tile + held);
      terms[held].fetch(p, held < tiles);
    }
#pragma unroll 1
    for (int rounds = stretch; rounds > 0; --rounds) {
      const auto round = engine.take_round();
#pragma unroll
      for (int held = 0; held < kHeld; ++held) {
        if (held > 0 && held >= tiles) continue;
        find_slopes(Step<Engine>{engine, p, terms[held], round, engine.team_part(round),
                                 engine.other_side(round, held)},
                    [&](int j, const float(&weights)[4], const float(&slopes)[4]) {
#pragma unroll
                      for (int e = 0; e < 4; ++e) sums[held][j][e] += weights[e] * slopes[e];
                    });
      }
      engine.end_round();
      engine.release_previous(true);
    }
  }

  engine.look_ahead();

  const Stack& target = p.targets[0];
  const std::int64_t offset = p.positions.offset(target, item.matrix) + item.group * p.group_stride;
#pragma unroll
  for (int held = 0; held < kHeld; ++held) {
    if (held >= tiles) continue;
    const int column = (item.other_tile + held) * kTile;
    const Destination to{offset + column * target.column_stride, own_tile * kTile, p.own.length,
                         p.other.length - column};
    visit_flag(p.in_words, [&](auto in_words) {
      if (target.elements.dtype == DType::f32)
        return write_tile<float>(in_words, target, to, sums[held], {1, 1});
      write_tile<typename Engine::Stored>(in_words, target, to, sums[held], {1, 1});
    });
  }
}

}  // namespace warpfuse::pair_attention
