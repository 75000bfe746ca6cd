// PaddlePaddle's fused decode step, on the Decode attention kernels. docs/paddle.md defines it.
#pragma once

#include <cstdint>
#include <optional>

#include "warpfuse/context.hpp"
#include "warpfuse/description.hpp"
#include "warpfuse/view.hpp"

namespace warpfuse {

/// How a head's keys lie in the cache: as [D/X, L, X], where X elements are 16 bytes, or as [L, D].
enum class KeyLayout : std::uint8_t { paddle, plain };

/// The names are Paddle's.
struct PaddleOptions {
  std::optional<View> bias{};
  std::optional<View> src_mask{};
  std::optional<View> sequence_lengths{};
  std::optional<View> rotary_tensor{};
  std::optional<View> beam_cache_offset{};
  std::optional<View> qkv_out_scale{};
  std::optional<View> out_shift{};
  std::optional<View> out_smooth{};
  std::int64_t rotary_emb_dims = 0;
  bool use_neox_rotary_style = false;
  std::optional<DType> compute_dtype{};  ///< by default x's
  double out_scale = -1;
  std::int64_t quant_round_type = 1;
  double quant_max_bound = 127;
  double quant_min_bound = -127;
  KeyLayout key_layout = KeyLayout::paddle;
};

/// x is [B, (H + 2G)·D]. `cache_kv`, [2, rows, G, L, D], gains the new key and value.
void masked_multihead_attention(const Context& context, const View& x, const View& cache_kv,
                                const View& out, const PaddleOptions& options = {});

namespace describe {

Description masked_multihead_attention(const View& x, const View& cache_kv,
                                       const PaddleOptions& options = {});

}  // namespace describe
}  // namespace warpfuse
