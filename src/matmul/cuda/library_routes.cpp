// Which products cuBLASLt takes as they lie.
#include <algorithm>
#include <limits>

#include "matmul/cuda/costs/costs.hpp"
#include "matmul/cuda/routes.hpp"

namespace warpfuse::matmul_family {
namespace {

constexpr std::int64_t kMostCounted = std::numeric_limits<std::int32_t>::max() - 8;

/// cuBLASLt splits a lone product's depth itself, but seldom a batch's.
constexpr std::int64_t kEnoughTiles = 2 * kMultiprocessors;
constexpr std::int64_t kTileSide = 64;
constexpr std::int64_t kLeastDepthOfPiece = 64;

/// It conjugates only what it transposes.
bool takes_factor(const Product& product, Product::Slot slot, const Lines& lines) {
  const bool transposes = lines.across != (slot == kB);
  return lines.dense && (lines.count == 1 || lines.stride >= lines.length) &&
         std::max({lines.length, lines.count, lines.stride}) <= kMostCounted &&
         (transposes || !product.operand_in(slot).conjugate);
}

bool takes_out(const Product& product) {
  const std::int64_t leading = product.rows.strides[kOut];
  return (product.columns.size == 1 || product.columns.strides[kOut] == 1) &&
         (product.rows.size == 1 || leading >= product.columns.size) && leading <= kMostCounted;
}

/// Equal pieces of the depth that keep it as aligned as it is, and give every multiprocessor work.
std::int64_t pieces_of_depth(const Survey& survey) {
  const Product& product = survey.product;
  const std::int64_t tiles = survey.matrices * survey.terms *
                             ceil_div(product.rows.size, kTileSide) *
                             ceil_div(product.columns.size, kTileSide);
  const std::int64_t depth = product.depth.size;
  const std::int64_t units = depth % 8 == 0 ? depth / 8 : depth;
  std::int64_t pieces = std::min(kEnoughTiles / tiles, depth / kLeastDepthOfPiece);
  while (pieces > 1 && units % pieces != 0) --pieces;
  return pieces;
}

}  // namespace

void add_library_routes(const Survey& survey, Routes& routes) {
  const Product& product = survey.product;
  if (!takes_factor(product, kA, survey.a) || !takes_factor(product, kB, survey.b)) return;
  const auto add = [&](std::int64_t splits) {
    if (survey.matrices * splits > kMostCounted) return;
    routes.push_back({Library{}, false, splits,
                      microseconds(survey, LibraryCall(product, splits).shape, splits)});
  };
  const bool in_rows = takes_out(product);
  if (in_rows || !library_writes_out(product, survey.terms)) add(survey.terms);
  if (const std::int64_t pieces = pieces_of_depth(survey); in_rows && pieces > 1) {
    add(survey.terms * pieces);
  }
}

}  // namespace warpfuse::matmul_family
