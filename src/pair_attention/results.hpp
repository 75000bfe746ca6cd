// Each operator's checks and results, as `describe` has them but with no bound on scratch. That
// takes a plan for the GPU, which a caller with an allocator need not pay for.
#pragma once

#include "warpfuse/pair_attention.hpp"

namespace warpfuse::pair_attention {

Description forward_results(const View& q, const View& k, const View& v,
                            const PairAttentionOptions& options, bool with_state);
Description backward_results(const View& grad, const View& q, const View& k, const View& v,
                             const PairAttentionResults& forward,
                             const PairAttentionOptions& options,
                             std::array<bool, kMaxBiases> wanted_biases);

}  // namespace warpfuse::pair_attention
