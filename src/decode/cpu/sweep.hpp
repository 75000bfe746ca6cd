// Takes a bundle of queries through a part of its row's keys, a tile at a time.
#pragma once

#include <array>

#include "cpu/cache.hpp"
#include "decode/cpu/schedule.hpp"
#include "decode/cpu/tiles.hpp"
#include "decode/results.hpp"
#include "decode/tokens.hpp"

namespace warpfuse::cpu::attention {

/// A query's result over some keys, not yet normalised.
struct Partial {
  State* state;
  float* sums;

  /// Adds other keys' result to this one.
  void absorb(const Partial& other, int dim) const;
};

/// Of a bundle's queries, which are numbered through one KV head and then the next.
inline Token token_of(const Sizes& sizes, const Bundle& bundle, int index) {
  const int kv_head = bundle.first_kv_head + index / bundle.queries;
  const int query = bundle.first_query + index % bundle.queries;
  const int token = query / sizes.group();
  return {bundle.row, token, kv_head * sizes.group() + query % sizes.group(),
          bundle.span.first_query + token};
}

class Sweep {
 public:
  explicit Sweep(const Attention& problem);

  /// It prefetches the first tile of the job that follows, unless that is null.
  void run(const Job& job, const Job* following);
  /// Of the last job. It leaves out the values' scale.
  Partial result(int query) { return {&states_[query], &totals_[query * pitch_]}; }

 private:
  template <int Length>
  using PerQuery = std::array<float, kBundleQueries * Length>;

  /// One KV head's part of a Tile.
  struct HeadTile {
    int kv_head;
    const Tile& tile;
  };

  /// A lone query's tile that has been weighed, and is accumulated with the next.
  struct Weighed {
    Queries query;
    Rows values;
    TileOffsets offsets;
  };

  void load_queries(const Bundle& bundle);
  void run_stretch(const Job& job, const Job* following, int begin, int end, float* sums);
  void add(const Queries& queries, const Terms* terms, HeadTile own, HeadTile next);
  void add_lagging(const Queries& query, const Terms* terms, HeadTile own, HeadTile next);
  void weigh(const Queries& queries, const Terms* terms, int kv_head) const;
  KeySet find_terms(const Tile& tile, int count);
  void accumulate(const Queries& queries, const Terms* terms, const Rows& values,
                  Upcoming upcoming) const;

  const Attention& problem_;
  const Kernels& kernels_;
  int pitch_;
  CacheReader keys_;
  CacheReader values_;
  bool lags_;
  Weighed weighed_{};
  std::array<Token, kBundleQueries> tokens_;
  std::array<Terms, kBundleQueries> terms_;
  std::array<Tally, kBundleQueries> tallies_;
  std::array<State, kBundleQueries> states_;
  alignas(kCacheLine) PerQuery<kTileKeys> scores_;
  alignas(kCacheLine) PerQuery<kTileKeys> biases_;
  alignas(kCacheLine) PerQuery<kMaxDecodeHeadSize> channels_;
  alignas(kCacheLine) PerQuery<kMaxDecodeHeadSize> totals_;
  alignas(kCacheLine) PerQuery<kMaxDecodeHeadSize> stretch_sums_;
  Stage stage_;
};

}  // namespace warpfuse::cpu::attention
