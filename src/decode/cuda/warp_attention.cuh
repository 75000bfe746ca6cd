// One warp's attention over the tiles that it takes, with a softmax that is corrected as it goes.
#pragma once

#include "decode/cuda/segments.cuh"
#include "decode/cuda/tiles.cuh"

namespace warpfuse::cuda::decoding {

/// A warp leaves a row of this many floats for each query: the weighted values, then the State.
template <int Dim>
inline constexpr int kResultPitch = Dim + 4;

template <class Cores>
class WarpAttention {
  using Stored = typename Cores::Stored;
  static constexpr int kDim = Cores::kDim;
  static constexpr int kTiles = Cores::kQueryTiles;
  /// [t][2h + j] belongs to key(h) and query(t, j).
  using Scores = float[kTiles][4];

 public:
  __device__ __forceinline__ WarpAttention(const Work& work, const Segment& segment, char* shared)
      : work_(work),
        span_(segment.span),
        shared_(shared),
        queries_(work.plan.queries_in(segment.chunk)) {
    for (auto& pair : states_) pair[0] = pair[1] = {kLowest<float>, 0};
  }

  /// Of the 16 keys from `first_key` on, those before `end` are in `tile`, once `await_tile`
  /// returns.
  template <class Await>
  __device__ __forceinline__ void add(char* tile, int first_key, int end, const Await& await_tile) {
    const Attention& problem = work_.problem;
    const int last_query = span_.first_query + problem.sizes.tokens - 1;
    const bool plain = !work_.plan.adjusts_scores &&
                       first_key + kTileKeys <= std::min(end, span_.first_query + 1) &&
                       last_query - first_key < problem.scoring.window;
    Scores terms{};
    bool hides_a_value = false;
    if (!plain) hides_a_value = find_terms(first_key, end, terms);
    await_tile();

    Scores scores{};
    Cores::score(shared_, tile, work_.plan.fetch_keys == Fetch::interleaved, scores);
    each_score([&](int t, int i) { scores[t][i] *= notes(t, i % 2).scale; });
    char* values = tile + Tile<Stored, kDim>::kBytes;
    if (!plain) apply_terms(terms, hides_a_value, values, scores);
    to_weights(scores);
    Cores::accumulate(values, scores, sums_);
  }

  /// `results` has a row of kResultPitch for each query.
  __device__ __forceinline__ void leave(float* results, float value_scale) {
#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        State state = states_[t][j];
        for (int mask = 4; mask < kWarp; mask *= 2) state.sum += shuffle_xor(state.sum, mask);
        if (query(t, j) >= queries_) continue;
        float* row = results + query(t, j) * kResultPitch<kDim>;
#pragma unroll
        for (int n = 0; n < kDim / 8; ++n) {
          row[Cores::channel_of(n / 2, n % 2)] = sums_[t][n / 2][n % 2 * 2 + j] * value_scale;
        }
        if (key(0) == 0) *reinterpret_cast<State*>(row + kDim) = state;
      }
    }
  }

 private:
  static __device__ __forceinline__ int key(int h) { return lane_index() / 4 + 8 * h; }
  static __device__ __forceinline__ int query(int t, int j) {
    return t * kTileQueries + lane_index() % 4 * 2 + j;
  }

  template <class F>
  static __device__ __forceinline__ void each_score(const F& f) {
#pragma unroll
    for (int i = 0; i < 4 * kTiles; ++i) f(i / 4, i % 4);
  }

  /// The columns past the last query are zeros, scored as that one is.
  __device__ __forceinline__ const QueryNotes& notes(int t, int j) const {
    return reinterpret_cast<const QueryNotes*>(
        shared_ + work_.plan.shared.notes)[std::min(query(t, j), queries_ - 1)];
  }

  /// What is added to each score: -inf where the query does not see the key. Returns whether that
  /// is so for any key that was fetched.
  __device__ __forceinline__ bool find_terms(int first_key, int end, Scores& terms) const {
    const Scoring& scoring = work_.problem.scoring;
    // The loads are clamped, not skipped, so that they are all in flight together.
    const auto slot = [&](int i) { return std::min(first_key + key(i / 2), end - 1); };
    if (work_.plan.adjusts_scores) {
      if (scoring.bias.given()) {
        visit_real(scoring.bias.dtype, [&]<class Bias>(Tag<Bias>) {
          each_score([&](int t, int i) {
            const std::int64_t offset =
                notes(t, i % 2).bias_offset + slot(i) * scoring.bias.strides[3];
            terms[t][i] = convert<float>(scoring.bias.as<Bias>()[offset]);
          });
        });
      }
      each_score([&](int t, int i) {
        const QueryNotes& own = notes(t, i % 2);
        terms[t][i] = scoring.bias.apply_signs(terms[t][i]) -
                      own.slope * static_cast<float>(own.slot - slot(i));
      });
      if (scoring.mask.given()) {
        visit_unsigned(work_.plan.mask_bytes, [&]<class Bits>(Tag<Bits>) {
          each_score([&](int t, int i) {
            const std::int64_t offset =
                notes(t, i % 2).mask_offset + slot(i) * scoring.mask.strides[3];
            if ((scoring.mask.as<Bits>()[offset] & static_cast<Bits>(work_.plan.mask_bits)) == 0) {
              terms[t][i] = kMinusInfinity<float>;
            }
          });
        });
      }
    }
    bool hides_a_value = false;
    each_score([&](int t, int i) {
      const int position = first_key + key(i / 2);
      const bool fetched = position >= span_.first && position < end;
      if (!fetched || !sees(scoring, notes(t, i % 2).slot, position))
        terms[t][i] = kMinusInfinity<float>;
      hides_a_value |= fetched && terms[t][i] == kMinusInfinity<float>;
    });
    return __any_sync(kAllLanes, hides_a_value);
  }

  __device__ __forceinline__ void apply_terms(const Scores& terms, bool hides_a_value, char* values,
                                              Scores& scores) const {
    if (const float softcap = work_.problem.scoring.softcap; softcap != 0) {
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
#pragma unroll
      for (int q = 0; q < 2 * kTiles; ++q) {
        const int t = q / 2;
        const int j = q % 2;
        State& state = states_[t][j];
        float peak = fmaxf(state.peak, fmaxf(scores[t][j], scores[t][j + 2]));
        for (int mask = 4; mask < kWarp; mask *= 2) peak = fmaxf(peak, shuffle_xor(peak, mask));
        const float factor = exp_below(state.peak, peak);
        state = {peak, state.sum * factor};
#pragma unroll
        for (int n = 0; n < kDim / 8; ++n) sums_[t][n / 2][n % 2 * 2 + j] *= factor;
      }
    }
    each_score([&](int t, int i) {
      scores[t][i] = exp_below(scores[t][i], states_[t][i % 2].peak);
      states_[t][i % 2].sum += scores[t][i];
    });
  }

  const Work& work_;
  Span span_;
  char* shared_;
  int queries_;
  State states_[kTiles][2];
  float sums_[kTiles][kDim / 16][4]{};
};

}  // namespace warpfuse::cuda::decoding
