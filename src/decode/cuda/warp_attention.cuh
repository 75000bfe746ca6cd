// One warp's attention over the tiles that it takes, with a softmax that is corrected as it goes.
#pragma once

#include "decode/cuda/new_heads.cuh"
#include "decode/cuda/terms.cuh"
#include "decode/cuda/tiles.cuh"

namespace warpfuse::cuda::decoding {

template <class Cores, bool Plain>
class WarpAttention {
  using Stored = typename Cores::Stored;
  static constexpr int kDim = Cores::kDim;
  static constexpr int kTiles = Cores::kQueryTiles;
  /// [t][2h + j] belongs to key(h) and query(t, j).
  using Scores = float[kTiles][4];

 public:
  __device__ __forceinline__ WarpAttention(const Work& work, const Segment& segment, int warp,
                                           float scale)
      : work_(work),
        key_terms_(work, segment, warp),
        span_(segment.span),
        queries_(work.plan.queries_in(segment.chunk)),
        seen_from_(span_.first_query + work.problem.sizes.tokens - work.problem.scoring.window),
        seen_until_(adjusts() ? 0 : std::min(span_.cached, span_.first_query + 1)) {
    each_query([&](int t, int j) {
      states_[t][j] = {kLowest<float>, 0};
      scales_[t][j] = Cores::kWidens ? scale * notes(t, j).factor : scale;
    });
  }

  /// The 16 keys from `first_key` on are in `tile`, once `await_tile` returns.
  template <class Await>
  __device__ __forceinline__ void add(char* tile, int first_key, const Await& await_tile) {
    const int end = span_.first_query + work_.problem.sizes.tokens;
    bool all_seen = first_key >= seen_from_ && first_key + kTileKeys <= seen_until_;
    float2 of_keys{};
    if (work_.plan.terms == Terms::by_key) {
      of_keys = key_terms_.next(first_key);
      all_seen &= __all_sync(kAllLanes, of_keys.x == 0 && of_keys.y == 0);
    }
    Scores terms{};
    bool hides_a_value = false;
    if (!all_seen) hides_a_value = find_terms(first_key, end, of_keys, terms);
    await_tile();
    if (first_key + kTileKeys > span_.cached && end > span_.cached) {
      insert_appended<Stored, kDim>(work_, tile, span_.cached - first_key);
    }

    Scores scores{};
    Cores::score(shared_at(0), tile, work_.plan.fetch_keys == Fetch::interleaved, scores);
    each_score([&](int t, int i) { scores[t][i] *= scales_[t][i % 2]; });
    char* values = tile + Tile<Stored, kDim>::kBytes;
    if (!all_seen) apply_terms(terms, hides_a_value, values, scores);
    to_weights(scores);
    Cores::accumulate(values, scores, sums_);
  }

  /// `results` has a row of result_pitch for each query.
  __device__ __forceinline__ void leave(float* results) {
#pragma unroll
    for (int mask = 4; mask < kWarp; mask *= 2) {
      each_query([&](int t, int j) { states_[t][j].sum += shuffle_xor(states_[t][j].sum, mask); });
    }
    each_query([&](int t, int j) {
      if (query(t, j) >= queries_) return;
      float* row = results + query(t, j) * result_pitch(kDim);
#pragma unroll
      for (int n = 0; n < kDim / 8; ++n) {
        row[Cores::channel_of(n / 2, n % 2)] = sums_[t][n / 2][n % 2 * 2 + j];
      }
      if (key(0) == 0) *reinterpret_cast<State*>(row + kDim) = states_[t][j];
    });
  }

 private:
  static __device__ __forceinline__ int key(int h) { return lane_index() / 4 + 8 * h; }
  static __device__ __forceinline__ int query(int t, int j) {
    return t * kTileQueries + lane_index() % 4 * 2 + j;
  }

  template <class F>
  static __device__ __forceinline__ void each_query(const F& f) {
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) f(i / 2, i % 2);
  }

  template <class F>
  static __device__ __forceinline__ void each_score(const F& f) {
#pragma unroll
    for (int i = 0; i < 4 * kTiles; ++i) f(i / 4, i % 4);
  }

  /// The columns past the last query are zeros, scored as that one is.
  __device__ __forceinline__ const QueryNotes& notes(int t, int j) const {
    return notes_of(work_.plan, std::min(query(t, j), queries_ - 1));
  }

  __device__ __forceinline__ bool adjusts() const { return !Plain && work_.plan.adjusts_scores; }

  /// What is added to each score: -inf where the query does not see the key. Returns whether that
  /// is so for any key that was fetched.
  __device__ __forceinline__ bool find_terms(int first_key, int end, float2 of_keys,
                                             Scores& terms) const {
    const Scoring& scoring = work_.problem.scoring;
    each_score([&](int t, int i) { terms[t][i] = i < 2 ? of_keys.x : of_keys.y; });
    if (adjusts()) {
      const auto slot = [&](int i) { return std::min(first_key + key(i % 4 / 2), end - 1); };
      if (work_.plan.terms == Terms::by_score) {
        float loaded[4 * kTiles];
        load_terms(
            work_, [&](int i) -> const QueryNotes& { return notes(i / 4, i % 2); }, slot, loaded);
        each_score([&](int t, int i) { terms[t][i] = loaded[4 * t + i]; });
      }
      each_score([&](int t, int i) {
        const QueryNotes& own = notes(t, i % 2);
        if (terms[t][i] != kMinusInfinity<float>)
          terms[t][i] -= own.slope * static_cast<float>(own.slot - slot(i));
      });
    }
    bool hides_a_value = false;
    each_score([&](int t, int i) {
      const int position = first_key + key(i / 2);
      const bool fetched = position >= span_.first && position < end;
      const bool seen = sees(scoring, notes(t, i % 2).slot, position);
      terms[t][i] = fetched && seen ? terms[t][i] : kMinusInfinity<float>;
      hides_a_value |= fetched && terms[t][i] == kMinusInfinity<float>;
    });
    return __any_sync(kAllLanes, hides_a_value);
  }

  __device__ __forceinline__ void apply_terms(const Scores& terms, bool hides_a_value, char* values,
                                              Scores& scores) const {
    if (const float softcap = work_.problem.scoring.softcap; adjusts() && softcap != 0) {
      each_score([&](int t, int i) { scores[t][i] = capped(scores[t][i], softcap); });
    }
    if constexpr (!std::is_same_v<Stored, std::int8_t>) {
      if (hides_a_value) {
        const unsigned cleared = clear_non_finite_rows<Stored, kDim>(values);
        each_score([&](int t, int i) {
          if ((cleared >> key(i / 2) & 1U) != 0)
            scores[t][i] = std::numeric_limits<float>::quiet_NaN();
        });
      }
    }
    each_score([&](int t, int i) {
      scores[t][i] =
          terms[t][i] == kMinusInfinity<float> ? terms[t][i] : scores[t][i] + terms[t][i];
    });
  }

  /// A query's lanes agree on its peak, but each keeps its own part of the sum. They need to talk
  /// only when a peak rises, which grows rare along a row.
  __device__ __forceinline__ void to_weights(Scores& scores) {
    bool rises = false;
    each_score([&](int t, int i) { rises |= scores[t][i] > states_[t][i % 2].peak; });
    if (__any_sync(kAllLanes, rises)) {
      float peaks[kTiles][2];
      each_query([&](int t, int j) {
        peaks[t][j] = fmaxf(states_[t][j].peak, fmaxf(scores[t][j], scores[t][j + 2]));
      });
#pragma unroll
      for (int mask = 4; mask < kWarp; mask *= 2) {
        each_query([&](int t, int j) {
          peaks[t][j] = fmaxf(peaks[t][j], shuffle_xor(peaks[t][j], mask));
        });
      }
      each_query([&](int t, int j) {
        State& state = states_[t][j];
        const float factor = exp_below(state.peak, peaks[t][j]);
        state = {peaks[t][j], state.sum * factor};
#pragma unroll
        for (int n = 0; n < kDim / 8; ++n) sums_[t][n / 2][n % 2 * 2 + j] *= factor;
      });
    }
    each_score([&](int t, int i) {
      scores[t][i] = exp_below(scores[t][i], states_[t][i % 2].peak);
      states_[t][i % 2].sum += scores[t][i];
    });
  }

  const Work& work_;
  KeyTerms key_terms_;
  Span span_;
  int queries_;
  /// The positions that every query sees, with no term added.
  int seen_from_;
  int seen_until_;
  float scales_[kTiles][2];
  State states_[kTiles][2];
  float sums_[kTiles][kDim / 16][4]{};
};

}  // namespace warpfuse::cuda::decoding
