// The new tokens on the CPU: a head's channels as floats, and the append.
#pragma once

#include "decode/tokens.hpp"

namespace warpfuse::cpu::attention {

using namespace warpfuse::decode;

/// Dequantised, biased and, if it `rotates`, rotated.
void prepare_head(const Attention& problem, const Projection& source, const Token& token,
                  bool rotates, float* channels);

/// Where rows append to the same place, the last one wins.
void append(const Attention& problem);

}  // namespace warpfuse::cpu::attention
