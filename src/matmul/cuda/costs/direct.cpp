#include <algorithm>

#include "core/promotion.hpp"
#include "matmul/cuda/costs/costs.hpp"
#include "matmul/cuda/costs/terms.hpp"

namespace warpfuse::matmul_family {
namespace {

using Access = Direct::Access;

/// How the kernel's threads reach one operand.
class Reach {
 public:
  Reach(const Survey& survey, const Direct& direct, Product::Slot slot)
      : product_(survey.product), direct_(direct), slot_(slot) {}

  /// Loads for each step, or stores for each tile.
  [[nodiscard]] double accesses() const {
    return real(std::min(side(product_.rows, direct_.rows), product_.rows.size) *
                std::min(side(product_.columns, direct_.columns), product_.columns.size) *
                (slot_ == kOut ? 1 : std::min<std::int64_t>(run(), product_.depth.size))) /
           width();
  }

  /// Of one access by a warp.
  [[nodiscard]] double lines() const {
    return spread(Footprint(width() * size()), cuda::kWarp, false, 0).pieces(kCacheLineBytes);
  }

  /// Likewise.
  [[nodiscard]] double sectors() const {
    return spread(Footprint(width() * size()), cuda::kWarp, false, 0).pieces(kSectorBytes);
  }

  /// All that a block touches over a `depth`.
  [[nodiscard]] Footprint of_block(double depth) const {
    return spread(Footprint(size()), cuda::kBlock, true, depth);
  }

 private:
  [[nodiscard]] int size() const { return itemsize(product_.dtype()); }
  [[nodiscard]] int run() const { return Direct::run_of(size()); }
  [[nodiscard]] int width() const {
    const bool wide =
        slot_ == kOut ? direct_.wide_stores : (slot_ == kA ? direct_.a : direct_.b) != Access::none;
    return wide ? run() : 1;
  }
  [[nodiscard]] std::int64_t side(const Dim& dim, int count) const {
    return dim.strides[slot_] == 0 ? 1 : count;
  }

  [[nodiscard]] Footprint spread(Footprint footprint, double threads, bool whole,
                                 double depth) const {
    const auto repeat = [&](const Dim& dim, double count, int step) {
      footprint.repeat(count, dim.strides[slot_] * step * size());
    };
    const auto take = [&](std::int64_t count) {
      const double taken = std::min(threads, real(count));
      threads /= taken;
      return taken;
    };
    const auto tiles = [&](const Dim& dim, int count, bool adjacent) {
      const std::int64_t all = ceil_div(dim.size, count);
      const double taken = take(all);
      if (whole && (adjacent || taken == real(all))) {
        repeat(dim, std::min(taken * count, real(dim.size)), 1);
        return;
      }
      repeat(dim, taken, adjacent ? count : 1);
      if (whole) footprint.repeat(count, dim.strides[slot_] * all * size());
    };

    const cuda::Teams& teams = direct_.teams;
    const double lanes = teams.shift == 0 ? std::min<double>(threads, teams.lanes())
                                          : std::max(threads / teams.per_block(), 1.0);
    threads /= lanes;
    whole ? repeat(product_.depth, depth, 1) : repeat(product_.depth, lanes, run());
    const Loop& batch = product_.batch;
    if (direct_.batch_first) repeat(batch[0], take(batch[0].size), 1);
    tiles(product_.columns, direct_.columns, direct_.b == Access::across || direct_.wide_stores);
    tiles(product_.rows, direct_.rows, direct_.a == Access::across);
    for (int d = direct_.batch_first ? 1 : 0; d < batch.size() && threads > 1; ++d) {
      repeat(batch[d], take(batch[d].size), 1);
    }
    return footprint;
  }

  const Product& product_;
  const Direct& direct_;
  Product::Slot slot_;
};

int arithmetic_kind(DType dtype) {
  if (itemsize(dtype) == 2) return 0;
  return dtype == DType::f32 ? 1 : dtype == DType::f64 ? 2 : dtype == DType::c64 ? 3 : 4;
}

}  // namespace

double microseconds(const Survey& survey, const Direct& direct, std::int64_t splits) {
  const Product& product = survey.product;
  const auto& f = cost_figures().direct;
  const auto& tile = f.tiles[(direct.rows > 1 ? 1 : 0) + (direct.columns > 1 ? 1 : 0)];
  const Reach a(survey, direct, kA);
  const Reach b(survey, direct, kB);
  const Reach out(survey, direct, kOut);

  const int run = Direct::run_of(itemsize(product.dtype()));
  const double steps = real(ceil_div(survey.steps(run), splits * direct.teams.lanes()));
  const std::int64_t tiles = direct.tiles(product);
  const double blocks =
      real(ceil_div(ceil_div(tiles, direct.teams.per_block()) * splits, kMultiprocessors));
  const double warps = blocks * cuda::kWarpsPerBlock;
  const double sums = direct.rows * direct.columns;
  const double joins =
      direct.teams.lanes_log2 * sums * itemsize(compute_dtype(product.dtype())) / 4;

  const double step = tile.step + (survey.terms > 1 ? f.term : 0) +
                      (a.accesses() + b.accesses()) * f.load +
                      run * sums * f.multiply[arithmetic_kind(product.dtype())];
  const double once = tile.warp + product.batch.size() * f.dimension + joins * f.join;
  const double lines = a.accesses() * a.lines() + b.accesses() * b.lines();
  const double storing = out.accesses() * (product.reads_out() && splits == 1 ? 2 : 1) /
                         (direct.teams.shift == 0 ? std::max(direct.teams.lanes() / cuda::kWarp, 1)
                                                  : std::min(direct.teams.lanes(), 8));

  const double all_depth = real(product.depth.size * survey.terms) / real(splits);
  const double depth = std::min(all_depth, real(product.depth.size));
  const double sectors =
      (a.of_block(depth).pieces(kSectorBytes) + b.of_block(depth).pieces(kSectorBytes)) *
      (depth > 0 ? all_depth / depth : 0);
  const double step_depth = std::min<double>(depth, run * direct.teams.lanes());
  const double crowding = (a.of_block(step_depth).pieces(kCacheLineBytes) +
                           b.of_block(step_depth).pieces(kCacheLineBytes)) *
                          std::min(blocks, tile.resident_blocks) / f.cached_lines;
  const double lost = warps * (steps - 1) *
                      (a.accesses() * a.sectors() + b.accesses() * b.sectors()) * crowding *
                      crowding / (1 + crowding * crowding);
  const double broken = std::max(blocks * out.of_block(0).pieces(kSectorBytes) -
                                     survey.out_bytes / kSectorBytes / kMultiprocessors,
                                 0.0) *
                        (splits == 1 ? coldness(survey.out_bytes / 8) : 0);

  const double waves = std::max(1.0, blocks / tile.resident_blocks);
  const double cold = 1 + f.cold_latency * coldness(survey.a_bytes + survey.b_bytes);
  const double latency = waves * (f.block_latency + joins * f.join_latency +
                                  steps * (tile.latency * cold + lines * f.line_latency));
  const double busy = slowest(
      warps * (once + steps * step),
      warps * (steps * lines * f.line + storing * out.lines() * f.stored_line),
      blocks * sectors * f.sector + std::max(lost, 0.0) * f.lost_sector +
          warps * storing * out.sectors() * f.stored_sector,
      memory_microseconds(survey, splits == 1, splits) * tile.memory + broken * f.broken_sector);
  return least_microseconds() + tile.start + blended(busy, latency) +
         (splits > 1 ? finishing_microseconds(survey, splits) : 0);
}

}  // namespace warpfuse::matmul_family
