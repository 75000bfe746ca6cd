// Transposing a small matrix, in squares that are one 16-byte vector a side.
#pragma once

#include <cstdint>

namespace warpfuse::cpu {

/// The fewest rows and columns that `transpose` takes.
template <class Bits>
inline constexpr std::int64_t kTransposeSide = 16 / sizeof(Bits);

/// to[column · to_pitch + row] = from[row · from_pitch + column], for unsigned integers.
template <class Bits>
void transpose(const Bits* from, std::int64_t from_pitch, Bits* to, std::int64_t to_pitch,
               std::int64_t rows, std::int64_t columns);

}  // namespace warpfuse::cpu
