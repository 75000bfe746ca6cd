#include "matmul/cuda/costs/features.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "matmul/cuda/costs/terms.hpp"

namespace warpfuse::matmul_family {
namespace {

constexpr std::int64_t kBytesOfCopyingBlock = 8192;

/// A quarter of log2, near enough, in operations that every machine rounds alike.
double scale(double value) {
  int exponent = 0;
  const double fraction = 2 * std::frexp(std::max(value, 1e-3), &exponent) - 1;
  return (exponent - 1 + fraction * (4 - fraction) / 3) / 4;
}

/// Of the largest power of two, up to `most`, that divides `bytes`.
double roundness(std::int64_t bytes, std::int64_t most) {
  return std::countr_zero(static_cast<std::uint64_t>(bytes | most)) / 4.0;
}

/// The share of tiles that a size fills.
double fullness(std::int64_t size, std::int64_t side) {
  return real(size) / real(round_up(std::max<std::int64_t>(size, 1), side));
}

/// How a kernel cuts the product up, and what else is its own.
struct KernelFacts {
  int rows, columns, depth;
  std::int64_t blocks;  ///< for each split
  std::array<double, 6> own{};
};

constexpr double flag(bool set) { return set ? 1 : 0; }

KernelFacts facts_of(const Survey& survey, const Direct& direct) {
  return {direct.rows,
          direct.columns,
          Direct::run_of(itemsize(survey.product.dtype())) * direct.teams.lanes(),
          ceil_div(direct.tiles(survey.product), direct.teams.per_block()),
          {scale(direct.teams.lanes()), flag(direct.teams.shift > 0),
           flag(direct.a != Direct::Access::none), flag(direct.b != Direct::Access::none),
           flag(direct.wide_stores), flag(direct.batch_first)}};
}

KernelFacts facts_of(const Survey& survey, const Shallow& shallow) {
  return {shallow.rows,
          shallow.columns,
          shallow.depth,
          shallow.tiles(survey.product),
          {flag(shallow.stores == Shallow::Stores::wide),
           flag(shallow.stores == Shallow::Stores::staged), scale(shallow.steps()),
           scale(shallow.threads()), flag(shallow.a_in_packs), flag(shallow.b_in_packs)}};
}

KernelFacts facts_of(const Survey& survey, const Tiles& tiles) {
  const TileShape& shape = kTileShapes[tiles.shape];
  return {shape.rows,
          shape.columns,
          shape.depth,
          shape.tiles(survey),
          {scale(shape.warps()), scale(tiles.blocks), scale(shape.depth_warps)}};
}

KernelFacts facts_of(const Survey& survey, const Warpgroups& warpgroups) {
  return {warpgroups.row_boxes * Warpgroups::kBox,
          Warpgroups::kColumns,
          Warpgroups::kBox,
          warpgroups.tiles(survey),
          {flag(warpgroups.shared_dimension >= 0)}};
}

/// Its tiles are not known, so these are typical ones.
KernelFacts facts_of(const Survey& survey, const Library& /*library*/) {
  const std::int64_t rows = survey.product.rows.size;
  const std::int64_t columns = survey.product.columns.size;
  return {
      64,
      64,
      32,
      survey.matrices * ceil_div(rows, 64) * ceil_div(columns, 64),
      {flag(rows == 1), flag(columns == 1), flag(survey.product.depth.size == 1),
       scale(fullness(rows, 128)), scale(fullness(columns, 128)), scale(fullness(columns, 32))}};
}

class Writer {
 public:
  template <class... Values>
  void operator()(Values... values) {
    ((features_.at(count_++) = static_cast<float>(values)), ...);
  }
  [[nodiscard]] const Features& features() const { return features_; }

 private:
  Features features_{};
  std::size_t count_ = 0;
};

Features features_of(const Survey& survey, const KernelFacts& facts, std::int64_t splits,
                     double microseconds) {
  const Product& product = survey.product;
  const int size = itemsize(product.dtype());
  Writer add;
  add(scale(microseconds), scale(survey.bytes() / kMillion / microseconds));
  add(scale(real(survey.matrices)), scale(real(survey.terms)), scale(real(splits)),
      scale(real(product.rows.size)), scale(real(product.depth.size)),
      scale(real(product.columns.size)));
  add(survey.matrices > 1, product.batch.size() > 1, splits > 1, product.reads_out(),
      product.precision == Precision::tf32, product.a.conjugate || product.b.conjugate);
  for (int kind = 0; kind < kKindsOfArithmetic; ++kind) {
    add(kind_of_arithmetic(product.dtype()) == kind);
  }
  for (const auto& [lines, bytes] : {std::pair{survey.a, survey.a_bytes},
                                     {survey.b, survey.b_bytes},
                                     {survey.out, survey.out_bytes}}) {
    const double spread = real(std::abs(lines.stride)) / std::max(real(lines.length), 1.0);
    add(bytes / survey.bytes(), lines.across, lines.dense, scale(lines.alignment),
        roundness(lines.length * size, 128), roundness(lines.stride * size, 1024),
        scale(std::clamp(spread, 1.0, 16.0)));
  }

  const std::int64_t blocks = facts.blocks * splits;
  add(scale(facts.rows), scale(facts.columns), scale(facts.depth),
      fullness(product.rows.size, facts.rows), fullness(product.columns.size, facts.columns),
      fullness(product.depth.size, facts.depth), scale(real(blocks)),
      fullness(blocks, kMultiprocessors), scale(real(survey.steps(facts.depth)) / real(splits)),
      survey.steps(facts.depth) == 1);
  for (const double value : facts.own) add(value);
  return add.features();
}

}  // namespace

PlanPart kernel_part(const Survey& survey, const Route& route, double microseconds) {
  const KernelFacts facts =
      std::visit([&](const auto& kernel) { return facts_of(survey, kernel); }, route.kernel);
  return {route.kernel.index(), microseconds,
          features_of(survey, facts, route.splits, microseconds)};
}

PlanPart copies_part(const Survey& survey, const Packed& packed, double microseconds) {
  const Packs packs = packed.packs;
  if (packs == Packs{}) return {PlanPart::kCopies, 0, {}};
  double turned = 0;
  std::int64_t bytes = 0;
  for (const auto slot : {kOut, kA, kB}) {
    turned += flag(packs[slot] && packed.copies[slot].turned_dimension() != 0);
    bytes += packed.bytes[slot];
  }
  const KernelFacts facts{1,
                          1,
                          1,
                          ceil_div(bytes, kBytesOfCopyingBlock),
                          {flag(packs[kOut]), flag(packs[kA]), flag(packs[kB]), flag(packs.pads),
                           flag(packed.added_depth > 0), turned}};
  return {PlanPart::kCopies, microseconds, features_of(survey, facts, 1, microseconds)};
}

}  // namespace warpfuse::matmul_family
