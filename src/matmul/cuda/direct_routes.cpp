// How the direct kernel shares a product among its threads.
#include <algorithm>
#include <cstdlib>

#include "matmul/cuda/costs/costs.hpp"
#include "matmul/cuda/routes.hpp"

namespace warpfuse::matmul_family {
namespace {

using Access = Direct::Access;

/// Enough to keep memory busy. Lanes and splits share the depth until there are this many.
constexpr std::int64_t kEnoughThreads = kMultiprocessors * 1024;
/// Eight threads side by side read a cache line.
constexpr int kNeighboursLog2 = 3;
constexpr std::int64_t kLeastRunsOfSplit = 2;

/// `count` is the tile's extent in this factor.
Access widest_access(const Lines& lines, int count, int size) {
  const int run = Direct::run_of(size);
  if (run == 1 || !lines.dense || lines.alignment < run * size) return Access::none;
  if (!lines.across) return lines.length % run == 0 ? Access::depth : Access::none;
  return count > 1 && lines.length % count == 0 ? Access::across : Access::none;
}

/// The kernel is compiled with narrow loads for both factors or neither, save for one row of a.
void choose_accesses(const Survey& survey, Direct& direct) {
  const int size = itemsize(survey.product.dtype());
  direct.a = widest_access(survey.a, direct.rows, size);
  direct.b = widest_access(survey.b, direct.columns, size);
  const bool mixes = direct.rows == 1 && direct.columns > 1;
  if (direct.b == Access::none || (direct.a == Access::none && !mixes)) {
    direct.a = direct.b = Access::none;
  }
  const Lines& out = survey.out;
  direct.wide_stores = direct.columns > 1 && size < cuda::kPackBytes && out.dense && !out.across &&
                       out.length % direct.columns == 0 &&
                       out.alignment >= Direct::run_of(size) * size;
}

/// Whether the largest operand's matrices are interleaved with each other.
bool batch_is_closest(const Survey& survey) {
  const Product& product = survey.product;
  if (product.batch.empty()) return false;
  const auto slot = survey.out_bytes > std::max(survey.a_bytes, survey.b_bytes) ? kOut
                    : survey.a_bytes > survey.b_bytes                           ? kA
                                                                                : kB;
  const std::int64_t step = std::abs(product.batch[0].strides[slot]);
  return step != 0 &&
         std::ranges::all_of(
             std::array{&product.rows, &product.columns, &product.depth}, [&](const Dim* dim) {
               return dim->strides[slot] == 0 || std::abs(dim->strides[slot]) > step;
             });
}

void add_teams(const Survey& survey, Direct direct, Routes& routes) {
  const std::int64_t tiles = direct.tiles(survey.product);
  const std::int64_t runs = survey.steps(Direct::run_of(itemsize(survey.product.dtype())));
  const bool along_depth =
      !direct.batch_first && !(survey.a_bytes > survey.b_bytes ? survey.a : survey.b).across;
  const int most =
      std::min(ceil_log2(runs),
               cuda::kBlockLog2 - (along_depth ? 0 : std::min(kNeighboursLog2, ceil_log2(tiles))));
  const int filling = std::min(most, ceil_log2(ceil_div(kEnoughThreads, tiles)));

  const auto add = [&](int lanes_log2, std::int64_t splits) {
    direct.teams = {lanes_log2, along_depth ? 0 : cuda::kBlockLog2 - lanes_log2};
    routes.push_back({direct, false, splits, microseconds(survey, direct, splits)});
  };
  add(filling, 1);
  if (filling > 1) add(filling - 2, 1);
  const int line = std::min(most, kNeighboursLog2);
  if (along_depth && filling < line) add(line, 1);
  // Narrow loads take more lanes to fill a cache line.
  const int warp = std::min(most, ceil_log2(cuda::kWarp));
  if (along_depth && direct.b == Access::none && std::max(filling, line) < warp) add(warp, 1);
  const std::int64_t splits =
      std::min(kEnoughThreads / (tiles << filling), (runs >> filling) / kLeastRunsOfSplit);
  if (splits > 1) add(filling, splits);
}

}  // namespace

void add_direct_routes(const Survey& survey, Routes& routes) {
  const Product& product = survey.product;
  const auto add = [&](int rows, int columns) {
    Direct direct{.rows = rows,
                  .columns = columns,
                  .a = {},
                  .b = {},
                  .wide_stores = false,
                  .batch_first = batch_is_closest(survey),
                  .teams = {}};
    choose_accesses(survey, direct);
    add_teams(survey, direct, routes);
  };
  add(1, 1);
  if (product.columns.size == 1) return;
  add(1, Direct::kSide);
  if (product.rows.size > 1) add(Direct::kSide, Direct::kSide);
}

}  // namespace warpfuse::matmul_family
