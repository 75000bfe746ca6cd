// The Decode attention family. docs/decode.md defines each operator.
//
// Every function checks all its arguments before it writes anything. On a GPU it queues work on the
// context's stream and returns. Its namesake in `describe` gives the results to allocate.
#pragma once

#include <cstdint>
#include <optional>
#include <variant>

#include "warpfuse/context.hpp"
#include "warpfuse/description.hpp"
#include "warpfuse/view.hpp"

namespace warpfuse {

inline constexpr int kMaxDecodeTokens = 16;
inline constexpr int kMaxDecodeHeadSize = 256;

/// Which channels rotate together: i and i + R/2 (NeoX), or 2i and 2i + 1.
enum class RotaryStyle : std::uint8_t { halves, interleaved };

struct Rotary {
  View cos;  ///< [positions, R/2]
  View sin;
  RotaryStyle style = RotaryStyle::halves;
};

/// An 8-bit cache holds value / scale. An array has one scale, or one for each KV head.
using CacheScale = std::variant<double, View>;

struct DecodeOptions {
  std::optional<View> k{};  ///< with `v`, appended to the caches
  std::optional<View> v{};
  std::optional<double> scale{};  ///< by default D^-½
  std::optional<Rotary> rotary{};
  std::optional<View> mask{};  ///< nonzero keeps
  std::optional<View> bias{};
  std::optional<View> page_table{};
  std::optional<View> beam_table{};
  std::optional<std::int64_t> window{};
  std::optional<double> softcap{};
  std::optional<View> alibi_slopes{};
  std::optional<View> sinks{};
  CacheScale k_scale = 1.0;
  CacheScale v_scale = 1.0;
  std::variant<std::int64_t, View> position_offset = std::int64_t{0};
};

/// Attention of q, [B,H,D] or [B,T,H,D], over the first `lengths[b]` slots of each row of the
/// caches, and over the tokens that the call appends after them.
void decode_attention(const Context& context, const View& q, const View& k_cache,
                      const View& v_cache, const View& lengths, const View& out,
                      const DecodeOptions& options = {}, const std::optional<View>& lse = {});

/// Joins results over disjoint keys, stacked on axis 0.
void merge_attention(const Context& context, const View& outs, const View& lses, const View& out,
                     const View& lse);

namespace describe {

/// The scratch depends on q's shape and the number of KV heads alone.
Description decode_attention(const View& q, const View& k_cache, const View& v_cache,
                             const View& lengths, const DecodeOptions& options = {},
                             bool with_lse = false);
Description merge_attention(const View& outs, const View& lses);

}  // namespace describe
}  // namespace warpfuse
