#include "cuda/strided_copy.hpp"

#include <cstdlib>
#include <utility>

#include "cuda/tiling.hpp"

namespace warpfuse::cuda {
namespace {

constexpr std::int64_t kLeastTileToTurn = 512;

}  // namespace

StridedCopy StridedCopy::reversed() const {
  StridedCopy result{from, to, loop};
  for (Dim& dim : result.loop) std::swap(dim.strides[kTo], dim.strides[kFrom]);
  result.loop = folded_in_memory_order(result.loop, 1);
  return result;
}

int StridedCopy::turned_dimension() const {
  const auto step = [&](int d) { return std::abs(loop[d].strides[kFrom]); };
  int closest = 0;
  for (int d = 1; d < loop.size(); ++d) {
    if (step(d) != 0 && step(d) < step(closest)) closest = d;
  }
  if (closest == 0) return 0;
  return loop[0].size * loop[closest].size >= kLeastTileToTurn ? closest : 0;
}

TurnedTile::TurnedTile(const StridedCopy& copy, int turned_dimension) {
  const int tile_log2 = kBlockLog2 + ceil_log2(elements_of_thread(itemsize(copy.to.dtype)));
  const int wanted =
      std::min(ceil_log2(copy.loop[0].size),
               std::max(tile_log2 / 2, tile_log2 - ceil_log2(copy.loop[turned_dimension].size)));
  written_log2 = std::clamp(wanted, tile_log2 - kBlockLog2, kBlockLog2);
  read_log2 = tile_log2 - written_log2;
}

}  // namespace warpfuse::cuda
