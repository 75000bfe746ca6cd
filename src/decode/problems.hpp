// The work that the Decode operators hand to a back end. `decode_attention` and Paddle's operator
// make the same problem. The steps that both back ends take alike are in keys.hpp, tokens.hpp and
// results.hpp.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/divisor.hpp"
#include "decode/array.hpp"
#include "warpfuse/decode.hpp"

namespace warpfuse::decode {

/// The most slots in a row, and the most queries in a call. Kernels count both in 32 bits.
inline constexpr int kMaxCountLog2 = 30;

struct Sizes {
  int batch;
  int tokens;
  int heads;
  int kv_heads;
  int dim;

  [[nodiscard]] WARPFUSE_SHARED int group() const { return heads / kv_heads; }
  /// Those that read one KV head of one row. They are numbered token · group() + head in the group.
  [[nodiscard]] WARPFUSE_SHARED int queries_per_kv_head() const { return tokens * group(); }
};

/// The new tokens' queries, keys or values.
struct Projection {
  Array<4> values;        ///< [row, token, head, channel], in the problem's dtype or i32
  Array<2> dequantise{};  ///< [head, channel], f32; given exactly when the values are i32
  Array<2> bias{};        ///< [head, channel], in the problem's dtype
};

struct Cache {
  Array<4> values;  ///< [row or page, KV head, slot, channel]
  /// Channels come in packs of 16 bytes' worth, this far apart. The channel stride holds within
  /// one.
  std::int64_t pack_stride;
  float scale = 1;
  Array<1> head_scales{};  ///< [KV head], instead of `scale`
};

/// Which row of the caches holds each of a sequence's positions.
struct Placement {
  enum class Kind : std::uint8_t {
    own_row,
    pages,
    beams,
    /// An entry counts from the first row of its sequence's beams, but 0 means the sequence's own.
    relative_beams
  };

  Kind kind = Kind::own_row;
  int page_size = 1;
  int beam_width = 1;
  SmallDivisor by_page_size{page_size};
  SmallDivisor by_beam_width{beam_width};
  std::int64_t cache_rows;
  Array<3> table{};  ///< [row / beam_width, row % beam_width, page or position]
};

struct Rotation {
  int channels = 0;  ///< the first this many rotate
  /// How far apart the two channels of a pair are. The channels are in runs of twice this.
  int partner = 1;
  /// The tables are [row, channel], and not [position, pair].
  bool by_row = false;
  std::int64_t positions = 0;
  Array<2> cos{};
  Array<2> sin{};  ///< in cos's dtype
  std::int64_t offset = 0;
  Array<1> row_offsets{};  ///< instead of `offset`
};

struct Scoring {
  float scale;
  float softcap = 0;  ///< 0 for none
  int window = 1 << kMaxCountLog2;
  Array<4> mask{};  ///< [row, token, head, slot]
  Array<4> bias{};
  Array<1> alibi_slopes{};
  Array<1> sinks{};
};

struct Quantisation {
  float scale = 0;
  float lowest = 0;
  float highest = 0;
  bool ties_to_even = true;
};

struct Results {
  Array<4> out;  ///< [row, token, head, channel], in the problem's dtype, or i8 with `quantisation`
  Array<3> lse{};
  Array<2> shift{};  ///< [head, channel], with `smooth`
  Array<2> smooth{};
  Quantisation quantisation{};
};

struct Attention {
  Sizes sizes;
  int capacity;  ///< slots in a row
  DType dtype;   ///< f16, bf16 or f32
  int common_length = 0;
  Array<1> lengths{};  ///< instead of `common_length`
  Cache k_cache;
  Cache v_cache;  ///< in k_cache's dtype: the problem's, f8e4m3 or i8
  Placement placement;
  Projection q;
  Projection k{};  ///< with v, given only to append
  Projection v{};
  Rotation rotation{};
  Scoring scoring;
  Results results;

  [[nodiscard]] WARPFUSE_SHARED bool appends() const { return k.values.given(); }
  [[nodiscard]] bool empty() const {
    return sizes.batch == 0 || sizes.tokens == 0 || sizes.kv_heads == 0;
  }
};

/// A back end may keep this many partial results, each for up to `kQueriesPerPartial` queries.
inline constexpr int kMaxPartials = 1024;
inline constexpr int kQueriesPerPartial = 32;

/// The most scratch that a back end may spend on an Attention. The caches play no part in it.
constexpr std::int64_t scratch_limit(int queries_per_kv_head, int dim) {
  const std::int64_t queries = std::min(queries_per_kv_head, kQueriesPerPartial);
  return kMaxPartials * (queries * (round_up(dim, 4) + 2) * 4 + 16);
}

/// For each position of `rows`, joins `parts` results of `channels` each.
struct Merge {
  enum Slot : std::uint8_t { kOut, kOuts, kLse, kLses };

  Operand out;
  Operand outs;  ///< f16, bf16 or f32, like `out`
  Operand lse;
  Operand lses;  ///< f32, like `lse`
  Dim parts;
  Dim channels;
  Loop rows;

  [[nodiscard]] bool empty() const { return iteration_count(rows) == 0; }
};

}  // namespace warpfuse::decode
