#include "decode/cpu/sweep.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "decode/cpu/new_tokens.hpp"
#include "decode/cpu/reals.hpp"

namespace warpfuse::cpu::attention {
namespace {

/// Keys are summed by tile, then by stretch, then by part, so that no f32 sum has many terms.
constexpr int kStretchKeys = 2048;

/// The keys before `count` that `keeps`. A multiplication gathers eight flags into bits.
template <class Keeps>
KeySet keys_where(int count, const Keeps& keeps) {
  static_assert(std::endian::native == std::endian::little);
  std::array<std::uint8_t, kTileKeys> flags{};
  for (std::int64_t key = 0; key < count; ++key) flags[key] = keeps(key);
  KeySet kept = 0;
  int first = 0;
  for (const auto eight : std::bit_cast<std::array<std::uint64_t, kTileKeys / 8>>(flags)) {
    kept |= (eight * 0x0102040810204080U >> 56U) << first;
    first += 8;
  }
  return kept;
}

KeySet kept_by_mask(const Array<4>& mask, std::int64_t offset, int count) {
  KeySet kept = 0;
  visit_unsigned(itemsize(mask.dtype), [&]<class Bits>(Tag<Bits>) {
    const Bits* row = mask.as<Bits>() + offset;
    const auto significant = static_cast<Bits>(significant_bits(mask.dtype));
    kept = keys_where(
        count, [&](std::int64_t key) { return (row[key * mask.strides[3]] & significant) != 0; });
  });
  return kept;
}

/// Gives the keys whose bias is not -inf.
KeySet read_bias(const Array<4>& bias, std::int64_t offset, int count, float* to) {
  read_reals(bias, offset, count, to);
  std::fill(to + count, to + kTileKeys, 0.0F);
  return keys_where(count, [&](std::int64_t key) { return to[key] != kMinusInfinity<float>; });
}

/// Moves the weights of the keys `seen` to the front, and gives their values.
Rows keep_only(KeySet seen, const Queries& queries, const Rows& values, TileOffsets& offsets) {
  const int leading = std::countr_one(seen);
  if (seen == keys_before(leading)) return {values.base, values.offsets, leading};
  int count = 0;
  for (; seen != 0; seen &= seen - 1, ++count) {
    const int key = std::countr_zero(seen);
    offsets[count] = values.offsets[key];
    for (int q = 0; q < queries.count; ++q) {
      float* weights = queries.scores + q * kTileKeys;
      weights[count] = weights[key];
    }
  }
  return {values.base, offsets.data(), count};
}

}  // namespace

void Partial::absorb(const Partial& other, int dim) const {
  const float peak = std::max(state->peak, other.state->peak);
  const float own = exp_below(state->peak, peak);
  const float others = exp_below(other.state->peak, peak);
  *state = {peak, own * state->sum + others * other.state->sum};
  for (int i = 0; i < dim; ++i) sums[i] = own * sums[i] + others * other.sums[i];
}

Sweep::Sweep(const Attention& problem)
    : problem_(problem),
      kernels_(kernels_for(problem.k_cache.values.dtype)),
      pitch_(round_up(problem.sizes.dim, kernels_.step)),
      keys_(problem.k_cache, problem.sizes.dim, pitch_),
      values_(problem.v_cache, problem.sizes.dim, pitch_),
      lags_(problem.sizes.queries_per_kv_head() == 1 && pitch_ <= kernels_.widest_in_registers &&
            keys_.reads_in_place() && values_.reads_in_place()) {}

void Sweep::run(const Job& job, const Job* following) {
  load_queries(job.bundle);
  const int count = job.bundle.kv_heads * job.bundle.queries;
  int begin = job.begin;
  do {
    const bool first = begin == job.begin;
    const int end = std::min(begin + kStretchKeys, job.end);
    run_stretch(job, following, begin, end, first ? totals_.data() : stretch_sums_.data());
    for (int q = 0; q < count; ++q) {
      const auto& sums = tallies_[q].sums;
      State state{tallies_[q].peak, std::reduce(sums.begin(), sums.end())};
      if (first) {
        states_[q] = state;
      } else {
        result(q).absorb({&state, &stretch_sums_[q * pitch_]}, pitch_);
      }
    }
    begin = end;
  } while (begin < job.end);
  kernels_.restore(totals_.data(), count * pitch_);
}

void Sweep::load_queries(const Bundle& bundle) {
  const Array<1>& slopes = problem_.scoring.alibi_slopes;
  const int count = bundle.kv_heads * bundle.queries;
  for (int q = 0; q < count; ++q) {
    const Token& token = tokens_[q] = token_of(problem_.sizes, bundle, q);
    float* channels = &channels_[q * pitch_];
    prepare_head(problem_, problem_.q, token, true, channels);
    std::fill(channels + problem_.sizes.dim, channels + pitch_, 0.0F);
    terms_[q] = {0, nullptr, slopes.given() ? read_real(slopes, slopes.offset(token.head)) : 0, 0};
  }
  kernels_.arrange(channels_.data(), count * pitch_);
  std::fill_n(scores_.begin(), count * kTileKeys, 0.0F);
}

void Sweep::run_stretch(const Job& job, const Job* following, int begin, int end, float* sums) {
  const Bundle& bundle = job.bundle;
  const Queries all{bundle.kv_heads * bundle.queries,
                    pitch_,
                    channels_.data(),
                    scores_.data(),
                    tallies_.data(),
                    sums};
  std::fill_n(all.tallies, all.count, Tally{{}, kLowest<float>});
  std::fill_n(sums, all.count * pitch_, 0.0F);
  weighed_.query = all.slice(0, 1);
  weighed_.values = {};
  Tile tiles[2];
  Tile* tile = &tiles[0];
  Tile* next = &tiles[1];
  tile->locate(problem_, job, begin);
  for (int first = begin; first < end; first += kTileKeys, std::swap(tile, next)) {
    const bool moves_on = first + kTileKeys >= job.end && following != nullptr;
    const Job& ahead = moves_on ? *following : job;
    next->locate(problem_, ahead, moves_on ? ahead.begin : first + tile->count);
    if (find_terms(*tile, all.count) == 0) continue;
    for (int i = 0; i < bundle.kv_heads; ++i) {
      const int kv_head = bundle.first_kv_head + i;
      const Queries queries = all.slice(i * bundle.queries, bundle.queries);
      const Terms* terms = &terms_[i * bundle.queries];
      const HeadTile after = i + 1 < bundle.kv_heads ? HeadTile{kv_head + 1, *tile}
                                                     : HeadTile{ahead.bundle.first_kv_head, *next};
      if (lags_) {
        add_lagging(queries, terms, {kv_head, *tile}, after);
      } else {
        add(queries, terms, {kv_head, *tile}, after);
      }
    }
  }
  if (lags_)
    kernels_.score_and_accumulate(weighed_.query, {}, weighed_.query, {weighed_.values, {}});
}

void Sweep::add(const Queries& queries, const Terms* terms, HeadTile own, HeadTile next) {
  kernels_.score(queries, keys_.read(own.kv_head, own.tile.keys, own.tile.count, stage_),
                 keys_.upcoming(next.kv_head, next.tile.keys, next.tile.count));
  weigh(queries, terms, own.kv_head);
  accumulate(queries, terms, values_.read(own.kv_head, own.tile.values, own.tile.count, stage_),
             values_.upcoming(next.kv_head, next.tile.values, next.tile.count));
}

void Sweep::add_lagging(const Queries& query, const Terms* terms, HeadTile own, HeadTile next) {
  const Stream keys{keys_.in_place(own.kv_head, own.tile.keys, own.tile.count),
                    keys_.in_place(next.kv_head, next.tile.keys, next.tile.count)};
  Rows values = values_.in_place(own.kv_head, own.tile.values, own.tile.count);
  kernels_.score_and_accumulate(query, keys, weighed_.query, {weighed_.values, values});
  weigh(query, terms, own.kv_head);
  // The Tile is about to be reused.
  weighed_.offsets = own.tile.values;
  values.offsets = weighed_.offsets.data();
  weighed_.query = query;
  weighed_.values = keep_only(terms->seen, query, values, weighed_.offsets);
}

void Sweep::weigh(const Queries& queries, const Terms* terms, int kv_head) const {
  const Scoring& scoring = problem_.scoring;
  kernels_.weigh(queries, terms,
                 scoring.scale * scale_of(problem_.k_cache, kv_head) * kernels_.unit,
                 scoring.softcap);
}

/// Gives the keys that any query sees. Neighbours often share their row of the mask or the bias.
KeySet Sweep::find_terms(const Tile& tile, int count) {
  const Scoring& scoring = problem_.scoring;
  KeySet by_mask = kWholeTile;
  KeySet by_bias = kWholeTile;
  KeySet by_any = 0;
  for (int q = 0; q < count; ++q) {
    const Token& token = tokens_[q];
    const auto offset_in = [&](const Array<4>& array, const Token& of) {
      return array.offset(of.row, of.token, of.head, tile.first);
    };
    const auto differs = [&](const Array<4>& array) {
      return q == 0 || offset_in(array, token) != offset_in(array, tokens_[q - 1]);
    };
    Terms& terms = terms_[q];
    if (scoring.mask.given() && differs(scoring.mask)) {
      by_mask = kept_by_mask(scoring.mask, offset_in(scoring.mask, token), tile.count);
    }
    if (scoring.bias.given() && differs(scoring.bias)) {
      terms.bias = &biases_[q * kTileKeys];
      by_bias = read_bias(scoring.bias, offset_in(scoring.bias, token), tile.count,
                          &biases_[q * kTileKeys]);
    } else if (q > 0) {
      terms.bias = terms_[q - 1].bias;
    }
    terms.distance = token.slot - tile.first;
    terms.seen = by_mask & by_bias & keys_before(std::min(terms.distance + 1, tile.count)) &
                 ~keys_before(terms.distance + 1 - scoring.window);
    by_any |= terms.seen;
  }
  return by_any;
}

/// A weight of 0 would not hide a NaN. So queries that see the same keys go together, without the
/// others.
void Sweep::accumulate(const Queries& queries, const Terms* terms, const Rows& values,
                       Upcoming upcoming) const {
  for (int begin = 0, end = 0; begin < queries.count; begin = end) {
    const KeySet seen = terms[begin].seen;
    while (end < queries.count && terms[end].seen == seen) ++end;
    if (seen == 0) continue;
    const Queries alike = queries.slice(begin, end - begin);
    TileOffsets offsets;
    kernels_.accumulate(alike, keep_only(seen, alike, values, offsets), upcoming);
    upcoming = {};
  }
}

}  // namespace warpfuse::cpu::attention
