// Which products the two tensor-core kernels take, and how they cut them up.
#include <algorithm>

#include "matmul/cuda/costs/costs.hpp"
#include "matmul/cuda/routes.hpp"
#include "matmul/cuda/staging.hpp"

namespace warpfuse::matmul_family {
namespace {

/// The kernels count rows, steps and items in 32 bits, with room to overshoot.
constexpr std::int64_t kMostCounted = 1 << 30;

constexpr std::int64_t kLeastStepsOfSplit = 2;

bool fits_tensor_cores(const Survey& survey) {
  const Product& product = survey.product;
  return itemsize(product.dtype()) == 2 && survey.a.dense && survey.b.dense &&
         std::max({product.rows.size, product.columns.size, product.depth.size,
                   survey.steps(16)}) <= kMostCounted;
}

/// Calls `add` with 1, and with the number of splits that gives `places` blocks work.
template <class Add>
void for_each_split(std::int64_t tiles, std::int64_t steps, std::int64_t places, const Add& add) {
  if (tiles > kMostCounted) return;
  add(1);
  const std::int64_t splits = std::min(places / tiles, steps / kLeastStepsOfSplit);
  if (splits > 1) add(splits);
}

std::int64_t most_resident_blocks(const Survey& survey, const TileShape& shape) {
  const int bytes = TileMemory(shape, survey.a.across, survey.b.across).end;
  return std::int64_t{kMultiprocessors} *
         std::min(blocks_with_shared_bytes(bytes), shape.most_blocks);
}

/// A tile that is mostly padding along a side cannot beat the smaller ones.
bool is_too_large(const TileShape& shape, const Product& product) {
  return (shape.rows > 16 && shape.rows >= 2 * product.rows.size) ||
         (shape.columns > 32 && shape.columns >= 4 * product.columns.size) ||
         (shape.depth > 32 && shape.depth >= 2 * product.depth.size);
}

bool can_be_mapped(const Product& product, Product::Slot slot, const Lines& lines) {
  constexpr std::int64_t kLongestStride = std::int64_t{1} << 38;
  const auto fits = [](std::int64_t stride) { return stride > 0 && stride < kLongestStride; };
  int axes = 0;
  for (const Loop* loop : {&product.batch, &product.summed}) {
    for (const Dim& dim : *loop) {
      if (dim.strides[slot] == 0) continue;
      if (!fits(dim.strides[slot]) || dim.size > 1 << Warpgroups::kAxisBits) return false;
      ++axes;
    }
  }
  return axes <= Warpgroups::kMostAxes && lines.aligned() &&
         (lines.count == 1 || fits(lines.stride));
}

int longest_shared_dimension(const Loop& batch) {
  int longest = -1;
  for (int d = 0; d < batch.size(); ++d) {
    if (batch[d].strides[kB] == 0 && (longest < 0 || batch[d].size > batch[longest].size))
      longest = d;
  }
  return longest;
}

}  // namespace

void add_tile_routes(const Survey& survey, Routes& routes) {
  if (!fits_tensor_cores(survey)) return;
  for (int which = 0; which < static_cast<int>(kTileShapes.size()); ++which) {
    const TileShape& shape = kTileShapes[which];
    if (is_too_large(shape, survey.product)) continue;
    const std::int64_t tiles = shape.tiles(survey);
    const std::int64_t steps = survey.steps(shape.depth);
    const std::int64_t places = std::int64_t{kMultiprocessors} * std::max(8 / shape.warps(), 1);
    for_each_split(tiles, steps, places, [&](std::int64_t splits) {
      const Tiles kernel{
          which, static_cast<int>(std::min(tiles * splits, most_resident_blocks(survey, shape)))};
      routes.push_back({kernel, false, splits, microseconds(survey, kernel, splits)});
    });
  }
}

void add_warpgroup_routes(const Survey& survey, Routes& routes) {
  const Product& product = survey.product;
  if (!fits_tensor_cores(survey) || !can_be_mapped(product, kA, survey.a) ||
      !can_be_mapped(product, kB, survey.b)) {
    return;
  }
  for (const int row_boxes : {1, 2}) {
    const Warpgroups apart{-1, row_boxes};
    const auto add = [&](std::int64_t splits) {
      // Partial sums are found by a position in the whole batch.
      const Warpgroups kernel{splits > 1 ? -1 : longest_shared_dimension(product.batch), row_boxes};
      routes.push_back({kernel, false, splits, microseconds(survey, kernel, splits)});
    };
    for_each_split(apart.tiles(survey), survey.steps(Warpgroups::kBox), kMultiprocessors, add);
  }
}

}  // namespace warpfuse::matmul_family
