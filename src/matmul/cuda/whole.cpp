#include "matmul/cuda/whole.hpp"

#include <algorithm>

#include "matmul/cuda/routes.hpp"

namespace warpfuse::matmul_family {
namespace {

constexpr int kMostSharedBytes = 99 << 10;
constexpr int kMostWarps = 8;
constexpr int kBytesPerWarp = 7 << 10;
constexpr std::int64_t kLongestSide = 160;
/// Smaller jobs wait on latency, of which the other routes have less.
constexpr std::int64_t kLeastMatrices = 128;
constexpr std::int64_t kLeastElements = 1 << 18;

/// Whether the operand's matrices have no gaps, and none between them.
bool is_one_run(const Product& product, Product::Slot slot, const Dim& one, const Dim& other) {
  const auto is_inner = [&](const Dim& inner, const Dim& outer) {
    return inner.strides[slot] == 1 && outer.strides[slot] == inner.size;
  };
  return (is_inner(one, other) || is_inner(other, one)) &&
         product.batch[0].strides[slot] == one.size * other.size;
}

bool lies_end_to_end(const Product& product) {
  return product.batch.size() == 1 && product.summed.empty() &&
         product.columns.strides[kOut] == 1 &&
         is_one_run(product, kOut, product.rows, product.columns) &&
         is_one_run(product, kA, product.rows, product.depth) &&
         is_one_run(product, kB, product.depth, product.columns);
}

/// The times are of cubes, 2^24 elements an array, on an H100: here, and by the best other route.
bool is_fastest(const Product& product) {
  const auto [shortest, longest] =
      std::minmax({product.rows.size, product.columns.size, product.depth.size});
  const Dim& batch = product.batch[0];
  // A side of 8: 111 and 49 µs. Of 9: 96 and 132.
  if (shortest < 9 || longest > kLongestSide || batch.size < kLeastMatrices ||
      batch.size * step_length(batch, 3) < kLeastElements) {
    return false;
  }
  // Of 33: 43 and 202. Of 40: 41 and 51.
  if (longest <= 40) return true;
  const auto has_odd_lines = [&](Product::Slot slot, const Dim& side) {
    return std::max(side.strides[slot], product.depth.strides[slot]) % 8 != 0;
  };
  // Of 65: 58 and 245. Of 129: 79 and 154. But 100 and 127 fill the others' tiles: 76 and 60.
  return has_odd_lines(kA, product.rows) && has_odd_lines(kB, product.columns) &&
         (longest <= 96 || longest > 128);
}

/// The tile whose warps load and store the fewest fragments, padding included.
int best_tile(const Product& product) {
  const auto cost = [&](const WarpTile& tile) {
    const std::int64_t loads =
        ceil_div(product.depth.size, 16) * (8 * tile.strips + 4 * tile.squares);
    return ceil_div(product.rows.size, 16 * tile.strips) *
           ceil_div(product.columns.size, 8 * tile.squares) *
           (loads + 4 * tile.strips * tile.squares);
  };
  return static_cast<int>(std::ranges::min_element(kWarpTiles, {}, cost) - kWarpTiles.begin());
}

}  // namespace

std::optional<Whole> plan_whole(const Product& product) {
  if (itemsize(product.dtype()) != 2 || product.reads_out() || !lies_end_to_end(product) ||
      !is_fastest(product)) {
    return std::nullopt;
  }
  Whole whole{};
  whole.tile = best_tile(product);
  const WarpTile& tile = kWarpTiles[whole.tile];
  whole.row_tiles = static_cast<int>(ceil_div(product.rows.size, 16 * tile.strips));
  whole.column_tiles = static_cast<int>(ceil_div(product.columns.size, 8 * tile.squares));
  const int tiles = whole.row_tiles * whole.column_tiles;

  const Dim& batch = product.batch[0];
  const std::int64_t bytes = 2 * step_length(batch, 3);
  const std::int64_t warps = tiles == 1 ? 2 : 4;
  std::int64_t matrices = std::max<std::int64_t>(
      std::min(warps * kBytesPerWarp / bytes, batch.size / (2 * kMultiprocessors)), 1);
  // Whole rounds of the block's warps.
  while (matrices > 1 && tiles * matrices % warps != 0) --matrices;
  whole.matrices = static_cast<int>(matrices);
  const std::int64_t items = tiles * matrices;
  const bool has_neighbours = 2 * bytes < kMostSharedBytes;
  whole.warps = static_cast<int>(
      items % warps == 0 && has_neighbours ? warps : ceil_div(items, ceil_div(items, kMostWarps)));

  std::int64_t end = 0;
  for (const Product::Slot slot : {kOut, kA, kB}) {
    // A run keeps its place in its first pack.
    end += round_up(2 * matrices * batch.strides[slot], cuda::kPackBytes) + cuda::kPackBytes;
    if (end > kMostSharedBytes) return std::nullopt;
    whole.regions[slot + 1] = static_cast<int>(end);
  }
  return whole;
}

}  // namespace warpfuse::matmul_family
